"""A scripted model for smolagents. Its second step fails, and the third uses the variables of the first."""

from smolagents import ChatMessage, Model

STEPS = [
    "import os\ntotal = sum(numbers)\nprint('so far', total)",
    "total / 0",
    "final_answer(f'sum {total} in {os.environ[\"E2B_SANDBOX_ID\"]}')",
]


class Scripted(Model):
    def generate(self, messages, **_):
        if len(STEPS) == 1:
            assert "so far 42" in str(messages)
            assert "ZeroDivisionError" in str(messages)
        return ChatMessage(role="assistant", content=f"Thought: on.\n<code>\n{STEPS.pop(0)}\n</code>")


model = Scripted()
