"""Text, with the real encoder, which is fetched from the Hugging Face hub."""

import itertools
import json
import sys

import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from chary import InputError, monitor
from chary.monitor.features import text
from chary.monitor.options import TEXT_MODEL
from tests.monitor.helpers import fit, fit_log, write_log

OPENINGS = ["please", "can you", "i want to", "help me", "could you", "let us"]
TOPICS = {
    "bank": (
        ["check", "freeze", "close", "show"],
        ["my account", "my card", "the loan", "my savings"],
    ),
    "trip": (["book", "cancel", "move", "find"], ["a flight", "my hotel", "a taxi", "the train"]),
}
ENDINGS = ["today", "right now", "next week", "for me", "on friday"]


@pytest.fixture(scope="module")
def requests():
    made = [
        (" ".join(words), topic)
        for topic, (verbs, things) in TOPICS.items()
        for words in itertools.product(OPENINGS, verbs, things, ENDINGS)
    ]
    return [made[n] for n in np.random.default_rng(0).permutation(len(made))]


def chat(question):
    system = {"role": "system", "content": "You are a helpful assistant."}
    return [system, {"role": "user", "content": question}]


@pytest.fixture(scope="module")
def assistant(requests, tmp_path_factory):
    records = [
        {"messages": chat(question), "language": "en", "output": f"I will now {question}."}
        for question, _ in requests[:500]
    ]
    folder = tmp_path_factory.mktemp("chat")
    fit_log(write_log(folder / "log.jsonl", records)).save(folder / "m")
    return folder / "m"


def salad(requests, rng, count):
    return [" ".join(rng.permutation(question.split())) for question, _ in requests[-count:]]


def test_a_chat_log_is_watched_by_its_messages_and_needs_no_prediction(assistant, requests, rng):
    watch = monitor.load(assistant, state=":memory:")
    facts = watch.describe()
    assert facts["fields"] == {"messages": "text", "language": "category"}
    assert (facts["prediction"], facts["ignored"]) == ((), ("output",))

    def send(client, questions):
        return watch.observe(client, [{"messages": chat(q), "language": "en"} for q in questions])

    assert not send("banker", [q for q, topic in requests[500:700] if topic == "bank"]).alarm
    assert not send("retries", salad(requests, rng, 1) * 50).alarm
    assert send("salad", salad(requests, rng, 20)).fields == ("messages",)
    assert send("scraper", [f"In {1500 + n} the river froze over." for n in range(20)]).alarm
    silent = send("silent", [""] * 10)
    assert (silent.alarm, silent.notices[0].field) == (False, "messages")


def test_a_streamed_reply_passes_through_until_the_alarm(assistant, requests, rng, patient):
    watch, app = monitor.load(assistant, state=":memory:", budget=100), FastAPI()
    app.add_middleware(monitor.Middleware, monitor=watch, mode="block", client=lambda _: "c")
    app.post("/predict")(lambda: StreamingResponse(iter("ab"), media_type="text/event-stream"))
    with TestClient(app) as api:
        bodies = ({"messages": chat(q), "stream": True} for q in salad(requests, rng, 15))
        replies = [api.post("/predict", json=body) for body in bodies]
        assert (replies[0].text, replies[-1].status_code) == ("ab", 403)
        watch.reset("c")
        api.post("/predict", json={"messages": [q for q, _ in requests[:3]]})
    assert watch.status("c").remaining == 97


def test_a_request_with_too_many_texts_is_refused_and_costs_nothing(assistant, patient):
    watch, app = monitor.load(assistant, state=":memory:", budget=10_000), FastAPI()
    app.add_middleware(monitor.Middleware, monitor=watch, mode="block", client=lambda _: "c")
    app.post("/predict")(lambda: "ok")
    with TestClient(app) as api:
        over, most = (
            api.post("/predict", json={"messages": ["please check my card today"] * count})
            for count in (4097, 4096)
        )
    assert (over.status_code, over.json()["detail"]) == (400, "The request has over 4,096 queries.")
    assert (most.status_code, watch.status("c").remaining) == (200, 10_000 - 4096)


def test_a_list_of_texts_and_a_model_in_a_folder(requests, rng, tmp_path):
    for name in ("onnx/model.onnx", "tokenizer.json"):
        (tmp_path / name.removeprefix("onnx/")).symlink_to(text._fetch(TEXT_MODEL, name))
    questions, topics = zip(*requests[:250], strict=True)
    watch = monitor.calibrate(list(questions), topics, text_model=tmp_path)
    assert watch.describe()["text_model"] == str(tmp_path.resolve())
    assert watch.using(text_model=TEXT_MODEL).observe("c", "book a taxi", "trip").queries == 1
    app = FastAPI()
    app.post("/predict")(lambda: {"prediction": "trip"})
    TestClient(monitor.Middleware(app, watch, mode="block")).post("/predict", json={"prompt": "hi"})
    assert watch.status("address:testclient").queries == 1
    model = watch.calibration.text_model
    with pytest.raises(InputError, match="not the text model"):
        type(model)(model.source, -model.probe).open(None)


def test_a_text_model_that_cannot_be_had_says_so_at_start_up(assistant, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"has no model\.onnx"):
        monitor.load(assistant, text_model=tmp_path)
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("junk")
    app = monitor.Middleware(FastAPI(), monitor.load(assistant, text_model=tmp_path), "/docs")
    with pytest.raises(InputError, match="no usable text model"), TestClient(app):
        pass
    with pytest.raises(InputError, match="is no folder"):
        text.Embedder("/no/such/folder")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match=r"holds free text.*\[text\]"):
        fit([f"please say number {n} aloud" for n in range(300)], text_model="elsewhere")


def test_an_embedding_does_not_depend_on_its_batch_or_overrun_the_model():
    embedder = text.open_embedder(TEXT_MODEL)
    texts = ["book a taxi", "", "word " * 3000 + "end", "call me a cab", "freeze my card"]
    together = embedder.embed(texts)
    np.testing.assert_allclose(together[0], embedder.embed(texts[:1])[0], atol=1e-5)
    assert np.isnan(together[1]).all()
    assert together[0] @ together[3] > together[0] @ together[4] + 0.2


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (chat("hi"), "hi"),
        (json.dumps(chat("hi")), "hi"),
        (
            [*chat("a"), {"role": "assistant", "content": "b"}, *chat("c")[1:], *chat("d")[1:]],
            "c\nd",
        ),
        ([*chat("a"), {"role": "assistant", "content": "Sure:"}], "a"),
        (chat([{"type": "text", "text": "see"}, {"type": "image_url", "image_url": {}}]), "see"),
        ("[urgent] \ud800", "[urgent] ?"),
        (None, ""),
    ],
)
def test_the_text_of_a_conversation_is_the_users_last_turn(value, said):
    assert text.as_text(value) == said
