"""A ServerApp that runs the example's and keeps every reply.

It then asks for an update outright, and asks once more after the app's import has begun to fail.
"""

from pathlib import Path

from digits_app import server
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.common.serde import message_to_proto
from flwr.serverapp import ServerApp
from numpy import zeros

app = ServerApp()


@app.main()
def main(grid, context):
    folder, pull = Path(context.run_config["out"]).parent, grid.pull_messages

    def keeping(message_ids):
        for reply in pull(message_ids):
            (folder / f"{reply.object_id}.reply").write_bytes(
                message_to_proto(reply).SerializeToString()
            )
            yield reply

    grid.pull_messages = lambda message_ids: list(keeping(message_ids))
    server.main(grid, context)
    content = RecordDict({"arrays": ArrayRecord([zeros((64, 10))])})
    node = next(iter(grid.get_node_ids()))
    grid.send_and_receive([Message(content, node, "train")])
    (folder / "broken").touch()
    grid.send_and_receive([Message(RecordDict(), node, "query")])
