import os
import re
import runpy
import shutil
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from scipy.stats import chisquare

from chary.aggregate.errors import FAILED
from chary.aggregate.flower import records
from chary.aggregate.protocol import messages
from chary.core.stored import kind_of
from tests.aggregate.network import WAIT

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_digits_reach_the_accuracy_of_unprotected_averaging(capsys):
    runpy.run_path(EXAMPLES / "aggregate_digits.py", run_name="__main__")
    secure, plain = map(float, re.findall(r"accuracy: (\S+)", capsys.readouterr().out))
    assert secure == plain > 0.93


def test_five_sites_train_over_tls(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", EXAMPLES / "aggregate_tls/run.sh", tmp_path / "study"]
    with subprocess.Popen(
        command, env=os.environ | {"PATH": path}, stdout=subprocess.PIPE, text=True
    ) as script:
        try:
            output = script.communicate(timeout=WAIT)[0]
        finally:
            script.terminate()  # Unlike a kill, this lets the script stop its six processes.
    assert script.returncode == 0
    assert "https://127.0.0.1" in output
    assert (
        float(re.search(r"Round 5: 5 clients, total weight 569, accuracy ([\d.]+)", output)[1])
        > 0.97
    )
    final = [
        np.load(tmp_path / "study" / name)["weights"]
        for name in ("hub/global.npz", "west/final.npz")
    ]
    assert np.array_equal(*final)
    shake_hands_strictly(tmp_path / "study")


def shake_hands_strictly(study):
    """Python 3.13 and later check certificates this way by default."""
    client, server = (
        ssl.create_default_context(cafile=study / "ca.pem"),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
    )
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    server.load_cert_chain(study / "hub/tls.pem", study / "hub/tls.key")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname="127.0.0.1"), server.wrap_bio(up, down, True)
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    assert ends[0].getpeercert()


def test_a_real_superlink_trains_and_no_unmasked_array_leaves_a_node(tmp_path, capsys):
    app = Path(shutil.copytree(EXAMPLES / "aggregate_flower", tmp_path / "app"))
    shutil.copy(Path(__file__).with_name("flower_spy.py"), app / "digits_app/spy.py")
    project = app / "pyproject.toml"
    project.write_text(project.read_text().replace("digits_app.server", "digits_app.spy"))
    with (app / "digits_app/client.py").open("a") as client:
        broken = str(tmp_path / "run/broken")
        client.write(f"import os\nassert not os.path.exists({broken!r}), 'private text'\n")
    runpy.run_path(app / "run.py")["main"](tmp_path / "run", app)
    assert float(re.search(r"accuracy: (\S+)", capsys.readouterr().out)[1]) > 0.85

    files = (tmp_path / "run").glob("*.reply")
    replies = [message_from_proto(ProtoMessage.FromString(file.read_bytes())) for file in files]
    failure, refusal = sorted(reply.error.reason for reply in replies if reply.has_error())
    assert (failure, "only under masks" in refusal) == (FAILED, True)
    assert any("private text" in log.read_text() for log in (tmp_path / "run").glob("*.log"))
    contents = [reply.content for reply in replies if reply.has_content()]
    fields = sorted([sorted(record) for record in content.values()] for content in contents)
    assert fields == [[["payload"]]] * 12 + [[["payload", "run-config"]]] * 3
    payloads = [records.payload_of(content) for content in contents]
    uploads = [messages.UPLOAD.unpack(p) for p in payloads if kind_of(p) == messages.UPLOAD.name]
    assert len(uploads) == 3
    for upload in uploads:
        sent = np.concatenate([upload.values, upload.tally.view(np.uint8)])
        # Masked bytes fail this once in a billion runs. Unmasked ones are mostly 0 or 255.
        assert chisquare(np.bincount(sent, minlength=256)).pvalue > 1e-9
