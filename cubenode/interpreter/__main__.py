from .forkserver import ForkServer
from .server import serve

# In this order, since only a process that has no threads yet may fork.
serve(ForkServer())
