"""SubRip and WebVTT, as what is said, without the cues' numbers, times and styles."""

import re
from dataclasses import dataclass
from html import escape, unescape

from .pages import Html
from .stream import Block

_TIMES = re.compile(r"(?m)^ *[\d:]+[.,]\d+ *--> *[\d:]+[.,]\d+.*\n?")
_STYLE = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}")
_NOT_SAID = ("WEBVTT", "NOTE", "STYLE", "REGION")


@dataclass
class Subtitles(Html):
    def _html(self, block: Block) -> str:
        said = []
        for cue in re.split(r"\n\n+", block.data.decode()):
            *before, text = _TIMES.split(cue)
            # All but a cue's number or name, should blank lines be missing between cues.
            said += [part.rstrip().rpartition("\n")[0] for part in before[1:]]
            if before or not cue.lstrip().startswith(_NOT_SAID):
                said.append(text)
        return "<br>".join(escape(unescape(_STYLE.sub("", text))) for text in said)
