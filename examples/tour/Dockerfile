FROM base
COPY task.py /app/
CMD ["python3", "/app/task.py"]
