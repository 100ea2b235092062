"""Names in the forms that their languages write them in. A mention is marked as [so]."""

import json
import re
from dataclasses import replace

import pyarrow as pa
import pytest

from helpers import build, manifest, write_jsonl
from textmill.flows.commands.linking import open_linker
from textmill.transforms.text.linking.linker import ALIASES, LEGACY_ALIASES, Linker, LinkerConfig
from textmill.transforms.text.words.orthography import Orthography

RELEASED_KEYS = [
    12691121171254933072,
    13828122669300195618,
    4604546570538398701,
    17446675260552170425,
    11226260223398284060,
]
# By language: the names, and texts.
CASES = {
    "de": (
        "Gießen|Bad Säckingen|Orléans|Ярославль|ශ්\u200dරී ලංකාව|葛飾|दिल्ली|राम|சென்னை",
        [
            "in [Bad Sä\u00adckin\u2060gen]\u200e, \u200f[Gie\ufeffßen]\u00ad.",
            "WERK IN [GIESSEN] ERÖFFNET",
            "Gießen\u00ader und Ver\u00adgießen",
            "près d'[Orléans], la ville d’[Orléans]",
            "из [Яросла\u0301вль] и [ЯРОСЛА\u0301ВЛЬ]",
            "[ශ්රී ලංකාව] und [葛\U000e0100飾]",
            "[दिल्ली] में [राम] ने रामायण और रामू को",
            "[சென்னை] நகரம்",
        ],
    ),
    "el": (
        "Αθήνα|Ναύπλιο|Βόλος|ΚΑΛΑΜΑΤΑΣ",
        [
            "ΤΑΞΙΔΙ ΣΤΗΝ [ΑΘΗΝΑ] ΚΑΙ ΣΤΟ [ΝΑΥΠΛΙΟ]",
            "ο [ΒΟΛΟΣ], ο [Βόλος] και το λιμάνι της [Καλαμάτας]",
            "η θεά Αθηνά",
        ],
    ),
    "tr": (
        "İstanbul|Iğdır|Şırnak|İlikli",
        ["[İstanbul]'da ve [IĞDIR]’ın yolu", "yol [ŞIRNAK] ile [İLİKLİ] arası", "su ILIKLI idi"],
    ),
    "ko": (
        "서울|부산|고양|세종|누리 소프트|IBM|경기",
        [
            "[서울]에서는 [부산]까지 [세종]으로 간다",
            "[누리 소프트]가 [IBM]과 만났다. [누리 소프트]입니다",
            "[고양]에는 고양이가 산다",
            "서울대학교, 부산물, 세종로, 경기도에서, 누리 소프트웨어",
        ],
    ),
    "ar": (
        "مصر|القاهرة|بيروت|بنان|أبو ظبي|جامعة بيروت|Google",
        [
            "سافر ل[مصر] وب[القاهرة] ول[لقاهرة] وب[بيروت]",
            "و[أبو ظبي] ل[جامعة بيروت] لـ[Google]",
            "في [مِصْرَ] وَبِ[الْقَاهِرَةِ] و[بيـــروت]",
            "لبنان ولبنان مصرف",
        ],
    ),
    "fa": ("ارس|خرم\u200cآباد", ["رود [ارس] در فارس", "[خرمآباد] و [خرم\u200cآباد]"]),
    "he": (
        'ישראל|חיפה|תל אביב|לום|צה"ל',
        ["ב[ישראל] ומ[חיפה] ל[תל אביב]", "בְּ[יִשְׂרָאֵל] וב[צה״ל]", "שלום ושלום ישראלי"],
    ),
    "th": (
        "เชียงใหม่|ลาว|ตาก|ดีแทค|ภูเก็ต|ភ្នំពេញ|ရန်ကုန်|ธนาคารเพื่อการเกษตรและสหกรณ์การเกษตรแห่งประเทศไทย",
        [
            "เขาไป[เชียงใหม่]และ[ลาว]เมื่อวาน",
            "ลาวาไหล หน้าตากลม",
            "เขาบอกว่า[ดีแทค]มีร้านที่[ภู\u200bเก็ต]",
            "ที่[ธนาคารเพื่อการเกษตรและสหกรณ์การเกษตรแห่งประเทศไทย]ในเมือง",
            "ខ្ញុំរស់នៅ[ភ្នំពេញ]ជាមួយគ្រួសារ",
            "ကျွန်တော်[ရန်ကုန်]မြို့မှာနေတယ်",
        ],
    ),
}


def recipe_of(folder, names, texts=("Some text.",), **knowledge):
    table = [{"id": name, "name": name} for name in names.split("|")]
    (folder / "entities.jsonl").write_text("\n".join(map(json.dumps, table)))
    corpus = {"sources": [str(write_jsonl(folder / "text.jsonl", texts))], "validation": 0}
    knowledge["entities"] = str(folder / "entities.jsonl")
    return {"workspace": str(folder / "workspace"), "corpus": corpus, "knowledge": knowledge}


def marked(linker, text):
    for link in reversed([link for link in linker.link(text) if link.entity]):
        text = f"{text[: link.char_start]}[{link.text}]{text[link.char_end :]}"
    return text


@pytest.mark.slow
@pytest.mark.parametrize("language", CASES)
def test_mentions_cover_exactly_the_names(tmp_path, language):
    names, expected = CASES[language]
    recipe = recipe_of(tmp_path, names, language=language)
    build(recipe)
    linker = open_linker(recipe["workspace"])

    assert [marked(linker, re.sub(r"[][]", "", text)) for text in expected] == expected


@pytest.mark.slow
def test_a_given_mention_teaches_its_name_without_the_particle(tmp_path):
    (tmp_path / "given.csv").write_text("document,start,end,entity\nd,0,3,누리소프트\n", "utf-8")
    recipe = recipe_of(tmp_path, "누리소프트", language="ko", mentions=str(tmp_path / "given.csv"))
    (tmp_path / "text.jsonl").write_text(json.dumps({"id": "d", "text": "누리넷은 컸다"}))
    build(recipe)

    assert marked(open_linker(recipe["workspace"]), "누리넷을 샀다") == "[누리넷]을 샀다"


@pytest.mark.slow
def test_a_linker_of_the_first_release_hashes_words_as_it_did(tmp_path):
    recipe = recipe_of(tmp_path, "Lisbon")
    build(recipe)
    part = manifest(recipe, "mentions").parts[0]
    files = {LEGACY_ALIASES if name == ALIASES else name: f for name, f in part.files.items()}
    stored = replace(part, files=files)
    text = pa.array(["Gießen Αθήνας كَتَب เชียงใหม่ İz\u200cm"])

    assert LinkerConfig.read(part).words.orthography is Orthography.UNICODE
    assert marked(Linker(stored), "to Lisbon") == "to [Lisbon]"
    assert LinkerConfig.read(stored).atoms_of(text).key.tolist() == RELEASED_KEYS
