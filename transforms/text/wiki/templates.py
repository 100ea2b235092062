"""Renders the templates that occur within sentences. We cannot run the others from a dump."""

import calendar
import re
from collections.abc import Callable

# The keys are the arguments' names, or their positions from "1" on.
Arguments = dict[str, str]
Template = Callable[[Arguments], str]

_NUMBER = re.compile(r"[-−+]?[\d.,/+]+(e\d+)?")
_RANGES = {
    "-": "–",
    "–": "–",
    "to(-)": " to ",
    "and(-)": " and ",
    "x": " × ",
    "+/-": " ± ",
    **{word: f" {word} " for word in ("to", "and", "or", "by", "×", "±")},
}
_UNITS = {
    "C": "°C",
    "F": "°F",
    "m2": "m²",
    "m3": "m³",
    "km2": "km²",
    "km3": "km³",
    "sqkm": "km²",
    "sqmi": "sq mi",
    "sqft": "sq ft",
    "cuft": "cu ft",
}


def _positional(arguments: Arguments) -> list[str]:
    numbered = (arguments.get(str(n), "") for n in range(1, len(arguments) + 1))
    return [value for value in numbered if value]


def _pattern(text: str) -> Template:
    """Makes a template of a text in which `{2}` stands for the second argument."""

    def render(arguments: Arguments) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: arguments.get(match[1], ""), text)

    return render


def _joined(separator: str) -> Template:
    return lambda arguments: separator.join(_positional(arguments))


def _last_argument(arguments: Arguments) -> str:
    values = _positional(arguments)
    return arguments.get("text") or (values[-1] if values else "")


def _quotation(arguments: Arguments) -> str:
    return f"\n{arguments.get('text') or arguments.get('quote') or arguments.get('1', '')}\n"


def _quantity(arguments: Arguments) -> str:
    """The amount as the editor gave it, without its conversion: 7 km, 5 to 9 kg, 6 ft 2 in."""
    values = _positional(arguments)
    range_start = ""
    while len(values) > 2 and values[1] in _RANGES:
        range_start += values[0] + _RANGES[values[1]]
        values = values[2:]
    has_second_unit = len(values) > 3 and _NUMBER.fullmatch(values[2])
    amounts_and_units = values[:4] if has_second_unit else values[:2]
    return range_start + " ".join(_UNITS.get(value, value) for value in amounts_and_units)


def _measurement(arguments: Arguments) -> str:
    text = arguments.get("1", "")
    uncertainty = arguments.get("2", "")
    text += f"±{uncertainty}" if uncertainty[:1].isdigit() else uncertainty
    if exponent := arguments.get("e"):
        text += f"×10^{exponent}"
    unit = arguments.get("u") or arguments.get("ul", "")
    return f"{text} {unit}".strip()


def _fraction(arguments: Arguments) -> str:
    """A bare fraction starts with a space, in case a whole number precedes the template."""
    values = _positional(arguments)
    if not values:
        return "/"
    if len(values) == 1:
        return f" 1/{values[0]}"
    *whole, numerator, denominator = values
    return f"{' '.join(whole)} {numerator}/{denominator}"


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


def _interlanguage_link(title_key: str, label_keys: tuple[str, ...]) -> Template:
    """Makes a link to an article that so far exists only in another language."""

    def link(arguments: Arguments) -> str:
        label = next(filter(None, map(arguments.get, label_keys)), "")
        if title_key not in arguments:
            return label
        title = arguments[title_key]
        return f"[[{title}|{label or title}]]"

    return link


def _ship(prefix: str) -> Template:
    def link(arguments: Arguments) -> str:
        name = f"{prefix} {arguments.get('1', '')}"
        return f"[[{name} ({arguments['2']})|{name}]]" if arguments.get("2") else f"[[{name}]]"

    return link


# Each key lists the names of templates that are rendered alike.
_TABLE: dict[str, Template] = {
    "formatnum, nowrap, nobr, small, smaller, big, larger, abbr, tooltip, em, strong, var, mvar, "
    "math, sub, ipa, unicode, sc, smallcaps, small caps, nobold, noitalic, code, mono, sic, "
    "not a typo, vanchor, visible anchor, flag, flagcountry, flagu, date, polytonic, iast, ill-wd, "
    "en, jis2004フォント, 補助漢字フォント, ruby, lc, uc, lcfirst, ucfirst, center, nq, linktext, "
    "music, keypress, key press, nts, dts, vr, zh-hans, zh-hant, 要出典範囲, proper name": _pattern(
        "{1}"
    ),
    "citation needed span, cn-span, underline, u, plainlist, flatlist": _last_argument,
    "hlist": _joined(", "),
    "bulleted list, unbulleted list, ubl, ordered list": _joined("<br>"),
    "eqm": _pattern("⇌"),
    "lang, langx, transl, transliteration, script, rtl-lang, color, font color, resize, wikt-lang, "
    "plural": _last_argument,
    "quote, blockquote, quotation, cquote, bquote, poemquote, poem quote, 引用": _quotation,
    "convert, cvt": _quantity,
    "val": _measurement,
    "frac, sfrac, fraction, 分数": _fraction,
    "birth date, death date, start date, end date, birth date and age, death date and age": _date,
    "as of": _as_of,
    "nihongo, nihongo2, nihongo3": _japanese,
    "zh": _chinese,
    "ill, interlanguage link, interlanguage link multi, 仮リンク": _interlanguage_link(
        title_key="1", label_keys=("lt", "label")
    ),
    "link-en, le, link-ja, link-de, link-fr, link-ru, en-link": _interlanguage_link(
        title_key="1", label_keys=("3",)
    ),
    "tsl, translink": _interlanguage_link(title_key="3", label_keys=("4", "2")),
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

# Boxes, notices, footnotes and navigation leave no gap in a sentence, so dropping them is not
# worth reporting.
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
