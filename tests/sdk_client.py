"""sdk_client.py SSHGATE CONFIG MODE COMMAND: runs one command through the official MCP SDK and prints what it saw.

Any form is answered with "approve".
"""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters, stdio_client
from mcp.types import ElicitResult


async def main(binary, config, mode, command):
    forms = []

    async def approve(_context, form):
        forms.append(form.message)
        return ElicitResult(action="accept", content={"answer": "approve"})

    server = stdio_client(StdioServerParameters(command=binary, args=["serve", "--config", config]))
    async with Client(server, mode=mode, elicitation_callback=approve) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        result = await client.call_tool("execute-command", {"command": command})
        seen = {"revision": client.protocol_version, "tools": tools, "forms": forms, "result": result.structured_content}
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
