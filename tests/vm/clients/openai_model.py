"""A scripted model for the OpenAI Agents SDK. Its last answer is all that its tools told it."""

import re

from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall

PATCH = """*** Begin Patch
*** Add File: add.py
+print("sum", sum(map(int, open("numbers.txt"))))
*** End Patch"""


def outputs(call):
    return [str(it["output"]) for it in call.input if it.get("type", "").endswith("_output")]


def type_into_the_terminal(call):
    session = int(re.search(r"session ID (\d+)", outputs(call)[-1])[1])
    arguments = {"session_id": session, "chars": "typed\n", "yield_time_ms": 30_000}
    return [function_call("write_stdin", arguments, call_id="type")]


def command(name, line, **options):
    return [function_call("exec_command", {"cmd": line, "yield_time_ms": 30_000} | options, call_id=name)]


model = ScriptedModel(
    [
        [ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", call_id="patch", input=PATCH)],
        command("add", "python3 add.py; echo in $E2B_SANDBOX_ID"),
        command("ask", "read word; echo heard $word", tty=True, yield_time_ms=250),
        {"responder": type_into_the_terminal},
        {"responder": lambda call: [assistant_message("\n".join(outputs(call)))]},
    ]
)
