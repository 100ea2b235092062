"""What the templates that stand in sentences say. A dump has no way to run the others."""

import calendar
import re
from collections.abc import Callable

# By name, and by position from "1" on.
Arguments = dict[str, str]
Template = Callable[[Arguments], str]

_NUMBER = re.compile(r"[-−+]?[\d.,/+]+(e\d+)?")
_RANGES = {"-": "–", "–": "–", "to(-)": " to ", "and(-)": " and ", "x": " × ", "+/-": " ± "}
_RANGES |= {word: f" {word} " for word in ("to", "and", "or", "by", "×", "±")}
_UNITS = {"C": "°C", "F": "°F", "km2": "km²", "m2": "m²", "m3": "m³", "sqmi": "sq mi"}
_UNITS |= {"sqft": "sq ft", "cuft": "cu ft", "sqkm": "km²", "km3": "km³"}


def _positional(arguments: Arguments) -> list[str]:
    numbered = (arguments.get(str(n), "") for n in range(1, len(arguments) + 1))
    return [value for value in numbered if value]


def _pattern(text: str) -> Template:
    """`{2}` is the second argument."""
    return lambda arguments: re.sub(r"\{(\w+)\}", lambda m: arguments.get(m[1], ""), text)


def _joined(between: str) -> Template:
    return lambda arguments: between.join(_positional(arguments))


def _last(arguments: Arguments) -> str:
    return arguments.get("text") or "".join(_positional(arguments)[-1:])


def _quotation(arguments: Arguments) -> str:
    return f"\n{arguments.get('text') or arguments.get('quote') or arguments.get('1', '')}\n"


def _quantity(arguments: Arguments) -> str:
    """The amount as the editor gave it, without its conversion: 7 km, 5 to 9 kg, 6 ft 2 in."""
    values, text = _positional(arguments), ""
    while len(values) > 2 and values[1] in _RANGES:
        text, values = text + values[0] + _RANGES[values[1]], values[2:]
    pairs = [values[:2]]
    if len(values) > 3 and _NUMBER.fullmatch(values[2]):
        pairs.append(values[2:4])
    return text + " ".join(_UNITS.get(value, value) for pair in pairs for value in pair)


def _value(arguments: Arguments) -> str:
    error, power = arguments.get("2", ""), arguments.get("e")
    text = arguments.get("1", "") + (f"±{error}" if error[:1].isdigit() else error)
    unit = arguments.get("u") or arguments.get("ul", "")
    return f"{text}{f'×10^{power}' if power else ''} {unit}".strip()


def _fraction(arguments: Arguments) -> str:
    """The space keeps it apart from a whole number that stands before the template."""
    *whole, above, below = ["1", "", *_positional(arguments)]
    return f"{' '.join(whole[2:])} {above or 1}/{below}" if below else "/"


def _date(arguments: Arguments) -> str:
    year, month, day = (arguments.get(key, "") for key in "123")
    if re.fullmatch("0?[1-9]|1[0-2]", month):
        month = calendar.month_name[int(month)]
    return " ".join(filter(None, [day, month, year]))


def _as_of(arguments: Arguments) -> str:
    return arguments.get("alt") or f"{'as' if arguments.get('lc') else 'As'} of {_date(arguments)}"


def _japanese(arguments: Arguments) -> str:
    first, *rest = _positional(arguments) or [""]
    return f"{first} ({', '.join(rest)})" if rest else first


def _chinese(arguments: Arguments) -> str:
    return ", ".join(filter(None, map(arguments.get, ("1", "c", "s", "t", "p", "l"))))


def _link(title: str, *labels: str) -> Template:
    """To an article that so far only another language has."""

    def link(arguments: Arguments) -> str:
        label = next(filter(None, map(arguments.get, labels)), "")
        return (
            f"[[{arguments[title]}|{label or arguments[title]}]]" if title in arguments else label
        )

    return link


def _ship(prefix: str) -> Template:
    def link(arguments: Arguments) -> str:
        name = f"{prefix} {arguments.get('1', '')}"
        return f"[[{name} ({arguments['2']})|{name}]]" if arguments.get("2") else f"[[{name}]]"

    return link


_TABLE: dict[str, Template] = {
    "formatnum, nowrap, nobr, small, smaller, big, larger, abbr, tooltip, em, strong, var, mvar, "
    "math, sub, ipa, unicode, sc, smallcaps, small caps, nobold, noitalic, code, mono, sic, "
    "not a typo, vanchor, visible anchor, flag, flagcountry, flagu, date, polytonic, iast, ill-wd, "
    "en, jis2004フォント, 補助漢字フォント, ruby, lc, uc, lcfirst, ucfirst, center, nq, linktext, "
    "music, keypress, key press, nts, dts, vr, zh-hans, zh-hant, 要出典範囲, proper name": _pattern(
        "{1}"
    ),
    "citation needed span, cn-span, underline, u, plainlist, flatlist": _last,
    "hlist": _joined(", "),
    "bulleted list, unbulleted list, ubl, ordered list": _joined("<br>"),
    "eqm": _pattern("⇌"),
    "lang, langx, transl, transliteration, script, rtl-lang, color, font color, resize, wikt-lang, "
    "plural": _last,
    "quote, blockquote, quotation, cquote, bquote, poemquote, poem quote, 引用": _quotation,
    "convert, cvt": _quantity,
    "val": _value,
    "frac, sfrac, fraction, 分数": _fraction,
    "birth date, death date, start date, end date, birth date and age, death date and age": _date,
    "as of": _as_of,
    "nihongo, nihongo2, nihongo3": _japanese,
    "zh": _chinese,
    "ill, interlanguage link, interlanguage link multi, 仮リンク": _link("1", "lt", "label"),
    "link-en, le, link-ja, link-de, link-fr, link-ru, en-link": _link("1", "3"),
    "tsl, translink": _link("3", "4", "2"),
    "chem, chem2, nuclide, nuclide2, 語中改行": _joined(""),
    "gaps, bibleverse, bibleref, bibleref2": _joined(" "),
    "respell": _joined("-"),
    "bd": _pattern("{1}{2}－{3}{4}"),
    "読み仮名, 読み仮名_ruby不使用, 読み仮名 ruby不使用": _pattern("{1}（{2}）"),
    "oldstyledate": _pattern("{1} {2}"),
    "circa, c.": _pattern("c. {1}"),
    "us$, usd": _pattern("US${1}"),
    "currency": _pattern("{1} {2}"),
    "sqrt, radic": _pattern("√{1}"),
    "e": _pattern("×10^{1}"),
    "10^": _pattern("10^{1}"),
    "sup": _pattern("<sup>{1}</sup>"),
    "angbr, angle bracket": _pattern("⟨{1}⟩"),
    "ipaslink, ipablink, ipalink": _pattern("{1}"),
    "ndash, en dash, –": _pattern("–"),
    "mdash, em dash, mdashb, —": _pattern("—"),
    "snd, snds, spnd, spaced ndash, spaced en dash, sndash": _pattern(" – "),
    "nbsp, spaces, space, thinsp, hsp": _pattern(" "),
    "·, dot, •": _pattern(" · "),
    "'": _pattern("&#39;"),
    "'s": _pattern("&#39;s"),
    "=": _pattern("&#61;"),
    "!": _pattern("|"),
    "pi": _pattern("π"),
}
TEMPLATES = {name: template for names, template in _TABLE.items() for name in names.split(", ")}
TEMPLATES |= {prefix.lower(): _ship(prefix) for prefix in ("USS", "HMS", "SMS", "RMS", "SS")}

# Boxes, notices, notes and navigation, which leave no gap in a sentence.
_SILENT = re.compile(
    r"cit(e|ation)|infobox|ref|sfn|efn|harv|r$|rp$|cn$|fact$|main|see ?also|further|about$|for$|"
    r"redirect|other ?use|distinguish|use |defaultsort|portal|commons|wik|authority|short desc|"
    r"anchor|clear|-$|col-|div col|pp-|clarify|when$|who$|by whom|dead link|webarchive|isbn|"
    r"note|ipac?-|audio|flagicon|coord|multiple image|official|dmoz|curlie|.*(box|stub|needed)$"
)


def find_template(name: str) -> Template | None:
    return TEMPLATES.get(name) or (_pattern("{1}") if name.startswith("lang-") else None)


def is_silent(name: str) -> bool:
    return bool(_SILENT.match(name))
