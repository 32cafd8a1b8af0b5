"""Showing the caller what calls have printed."""

from __future__ import annotations

import codecs
import contextlib
from typing import TextIO

from ._mail import Party
from ._protocol import Reply

_Decoder = codecs.getincrementaldecoder("utf-8")


class Printer:
    def __init__(self) -> None:
        self._serials: dict[Party, int] = {}
        # Each stream has a decoder that keeps its state, since a reply may end in the middle of a character.
        self._decoders: dict[Party, list[codecs.IncrementalDecoder]] = {}

    def show(self, party: Party, reply: Reply, streams: tuple[TextIO | None, TextIO | None]) -> None:
        if not any(reply.printed) or self._serials.get(party) == reply.serial:
            return
        self._serials[party] = reply.serial
        decoders = self._decoders.setdefault(party, [_Decoder("replace"), _Decoder("replace")])
        for stream, decoder, printed in zip(streams, decoders, reply.printed):
            if stream and printed:
                # A stream that is closed, or cannot show a letter, is no reason to lose the calls' results.
                with contextlib.suppress(OSError, ValueError):
                    stream.write(decoder.decode(printed))
                    stream.flush()

    def forget(self, party: Party) -> None:
        self._serials.pop(party, None)
        self._decoders.pop(party, None)
