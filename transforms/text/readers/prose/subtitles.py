"""Reads the speech in SubRip and WebVTT subtitles, without the cues' numbers, times and styles."""

import re
from dataclasses import dataclass
from html import escape, unescape

from ..stream import Block
from .pages import Html

_TIMES = re.compile(r"(?m)^ *[\d:]+[.,]\d+ *--> *[\d:]+[.,]\d+.*\n?")
_STYLE = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}")
_METADATA_BLOCKS = ("WEBVTT", "NOTE", "STYLE", "REGION")


@dataclass
class Subtitles(Html):
    def _to_html(self, block: Block) -> str:
        speech = []
        for cue in re.split(r"\n\n+", block.data.decode()):
            *before_last_time, last_text = _TIMES.split(cue)
            # Where blank lines are missing between cues, each text ends with the next one's number.
            speech += [text.rstrip().rpartition("\n")[0] for text in before_last_time[1:]]
            if before_last_time or not cue.lstrip().startswith(_METADATA_BLOCKS):
                speech.append(last_text)
        return "<br>".join(escape(unescape(_STYLE.sub("", text))) for text in speech)
