"""Free text and chat messages: their embedding, and their words."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.optional import needing
from chary.core.progress import track
from chary.core.types import Singles
from chary.monitor.records.values import as_list

MAX_TOKENS = 128
MAX_CHARACTERS = 4000
_BATCH = 32
_PROBE = "What will the weather be like in Paris tomorrow?"
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_WORD = re.compile(r"[^\W\u3040-\u9fff]+|\S")


class Embedder:
    """A sentence encoder in ONNX, from a folder or from the Hugging Face hub."""

    def __init__(self, source: str) -> None:
        files = find_files(source)
        import onnxruntime
        import tokenizers

        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                files[0], options, providers=["CPUExecutionProvider"]
            )
            self._tokenizer = tokenizers.Tokenizer.from_file(files[1]).compile()
            #: One fixed sentence's embedding, by which a monitor recognises its model.
            self.probe = self._run([self._tokens(_PROBE)])[0]
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{source} holds no usable text model: {error}") from None

    def embed(self, texts: Sequence[str]) -> Singles:
        """A row of length 1 for each text, or of NaN for an empty one."""
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        tokens = list(map(self._tokens, places))
        alike = defaultdict(list)  # texts of one length need no padding
        for text, place in places.items():
            if text:
                alike[len(tokens[place])].append(place)
        batches = [p[i : i + _BATCH] for p in alike.values() for i in range(0, len(p), _BATCH)]
        rows = np.full((len(places), len(self.probe)), np.nan, np.float32)
        for batch in track(batches, "Embedding text", len(batches)):
            rows[batch] = self._run([tokens[place] for place in batch])
        return rows[[places[text] for text in texts]]

    def _tokens(self, text: str) -> list[int]:
        ids = list(self._tokenizer.encode(text, padding=None, truncation=None).ids)
        return ids if len(ids) <= MAX_TOKENS else _ends(ids, MAX_TOKENS)

    def _run(self, tokens: list[list[int]]) -> Singles:
        ids = np.array(tokens, np.int64)
        known = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        feed = {given.name: known[given.name] for given in self._session.get_inputs()}
        pooled: Singles = self._session.run(None, feed)[0].mean(axis=1)
        pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
        return pooled


def find_files(source: str) -> list[str]:
    """The model and its tokenizer, fetched if need be. It raises unless text can be watched."""
    with needing("Watching text", extra="text"):
        for library in ("onnxruntime", "tokenizers"):
            import_module(library)
        return [_fetch(source, name) for name in ("onnx/model.onnx", "tokenizer.json")]


@lru_cache(4)
def open_embedder(source: str) -> Embedder:
    return Embedder(source)


def as_text(value: object) -> str:
    """A field's text. Of a conversation, that is what the user wrote since the last reply."""
    text = _said(as_list(value) or value).strip()
    text = text if len(text) <= MAX_CHARACTERS else _ends(text, MAX_CHARACTERS)
    return text.encode(errors="replace").decode()


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def hashed_words(text: str) -> NDArray[np.uint32]:
    return np.array([zlib.crc32(word.encode()) for word in split_words(text)], np.uint32)


def _said(value: object) -> str:
    if isinstance(value, dict):
        return _said(value.get("content") or value.get("text") or value.get("parts"))
    if not isinstance(value, list):
        return "" if value is None else str(value)
    turn: list[object] = []
    for message in reversed(value):
        if not isinstance(message, dict) or message.get("role", "user") in ("user", "human"):
            turn.append(message)
        elif turn:
            break
    return "\n".join(map(_said, reversed(turn)))


def _ends(sequence: Any, length: int) -> Any:
    """A long prompt has its question at one end or the other."""
    return sequence[: length // 2] + sequence[-length // 2 :]


def _fetch(source: str, name: str) -> str:
    if Path(source).is_dir():
        for path in (Path(source, name), Path(source, Path(name).name)):
            if path.is_file():
                return str(path)
        raise InputError(f"The text model's folder {source} has no {Path(name).name}.")
    import huggingface_hub as hub

    try:
        # A copy on disk wins, so that a server starts without the network, on the same model.
        kept = hub.try_to_load_from_cache(source, name)
        return kept if isinstance(kept, str) else str(hub.hf_hub_download(source, name))
    except Exception as error:  # the hub's own errors, its HTTP client's, and the disk's
        raise InputError(
            f"The text model {source} is no folder, and its {name} cannot be fetched from the "
            f"Hugging Face hub ({type(error).__name__}). Set `text_model` to a folder that holds "
            "model.onnx and tokenizer.json."
        ) from None
