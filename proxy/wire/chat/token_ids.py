"""vLLM's token ids, taken out of a response at the level of bytes.

That is safe, since a quote inside a string is escaped. It leaves the frames of a stream alike, and
it spares us reading the ids of the whole prompt, which take more room than the prompt does.
"""

import re

import msgspec

_PROMPTS = re.compile(rb'"prompt_token_ids": ?\[')
_REPLYS = re.compile(rb'"token_ids": ?\[([\d, ]*+)\]')
_ids = msgspec.json.Decoder(list[int]).decode


def without_prompt_ids(data: bytes) -> bytes:
    found = _PROMPTS.search(data)
    if found is None or (end := data.find(b"]", found.end())) < 0:
        return data
    return b"%bnull%b" % (data[: found.end() - 1], data[end + 1 :])


class TokenIds:
    def __init__(self) -> None:
        self._lists: list[bytes] = []

    def sift(self, data: bytes) -> bytes:
        """`data` as it would be had we not asked."""
        return _REPLYS.sub(self._keep, without_prompt_ids(data))

    def take(self) -> list[int]:
        lists, self._lists = self._lists, []
        return _ids(b"[%b]" % b",".join(filter(None, lists)))

    def _keep(self, found: re.Match[bytes]) -> bytes:
        self._lists.append(found[1])
        return b'"token_ids":null'
