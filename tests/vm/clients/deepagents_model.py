"""A scripted model for Deep Agents. Its last answer is all that its tools told it."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

SCRIPT = "/home/user/add.py"
CALLS = [
    ("write_file", {"file_path": SCRIPT, "content": "print('sum', 20 - 22)\n"}),
    ("edit_file", {"file_path": SCRIPT, "old_string": "20 - 22", "new_string": "20 + 22"}),
    ("read_file", {"file_path": SCRIPT}),
    ("grep", {"pattern": "print", "path": SCRIPT, "output_mode": "content"}),
    ("execute", {"command": "python3 add.py; echo in $E2B_SANDBOX_ID"}),
]


class Scripted(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, **_):
        told = [it.text for it in messages if isinstance(it, ToolMessage)]
        calls = [{"name": name, "args": args, "id": name} for name, args in CALLS[len(told) :][:1]]
        message = AIMessage("" if calls else "\n".join(told), tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


model = Scripted()
