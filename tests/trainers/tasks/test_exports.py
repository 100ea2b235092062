import json

import pytest
import torch
import transformers as hf
from labelled import task_of, tune

from checkpoints import save_checkpoint
from textmill.trainers import load

FAMILIES = ["bert", "distilbert", "roberta", "modernbert"]
BRIEF = {"epochs": 1, "rate": 0.003}


def opened(auto, folder):
    theirs, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not (report["missing_keys"] or report["unexpected_keys"])
    return theirs.requires_grad_(False), hf.AutoTokenizer.from_pretrained(folder)


def their_answer(theirs, tokenizer, question, text, length=384, stride=128):
    """The usual reading of their logits."""
    options = {"max_length": length, "stride": stride, "return_overflowing_tokens": True}
    given = tokenizer(question, text, truncation="only_second", **options)
    found = []
    for window in given.encodings:
        inputs = {"input_ids": window.ids, "token_type_ids": window.type_ids}
        logits = theirs(**{k: torch.tensor([v]) for k, v in inputs.items() if k in given})
        starts, ends = logits.start_logits[0].tolist(), logits.end_logits[0].tolist()
        own = [at for at, side in enumerate(window.sequence_ids) if side == 1]
        found += [
            (starts[a] + ends[b], text[window.offsets[a][0] : window.offsets[b][1]].strip())
            for a in own
            for b in range(a, min(a + 30, own[-1] + 1))
        ]
    return max(found)[1]


@pytest.mark.parametrize("family", FAMILIES)
def test_fine_tuned_encoders_open_in_the_matching_classes(family, tmp_path):
    start, text = save_checkpoint(family, tmp_path / "start"), "bread and the anchor"

    folder = tune(tmp_path, task_of(tmp_path, "classify", 20, **BRIEF), start)[0]
    theirs, tokenizer = opened(hf.AutoModelForSequenceClassification, folder)
    chance, id = theirs(**tokenizer(text, return_tensors="pt")).logits[0].softmax(0).max(0)
    expected = {
        "label": theirs.config.id2label[id.item()],
        "probability": pytest.approx(chance.item(), 1e-4),
    }
    assert load(folder).predict(text) == expected

    folder = tune(tmp_path, task_of(tmp_path, "scores", 20, **BRIEF), start)[0]
    theirs, tokenizer = opened(hf.AutoModelForSequenceClassification, folder)
    score = theirs(**tokenizer(text, "onion", return_tensors="pt")).logits.item()
    assert load(folder).predict({"text": text, "pair": "onion"})["score"] == pytest.approx(score)

    folder = tune(tmp_path, task_of(tmp_path, "tag", 20, **BRIEF), start)[0]
    theirs, tokenizer = opened(hf.AutoModelForTokenClassification, folder)
    head = load(folder).head
    [passage] = head.tokenize_words([{"text": text}])
    logits = theirs(**tokenizer(text, return_tensors="pt")).logits[:, passage.first_tokens + 1]
    torch.testing.assert_close(head.logits([passage]), logits)
    assert [*theirs.config.id2label.values()] == head.labels

    folder = tune(tmp_path, task_of(tmp_path, "qa", 20, length=40, stride=8, **BRIEF), start)[0]
    long = " ".join([f"{text} near an island."] * 5)
    ours = load(folder).predict({"text": long, "question": "a"})
    assert ours["answer"] == their_answer(
        *opened(hf.AutoModelForQuestionAnswering, folder), "a", long, 40, 8
    )


@pytest.mark.long
def test_a_hub_model_for_squad_gives_the_answers_of_transformers(data, tmp_path):
    import gzip

    name = "distilbert/distilbert-base-cased-distilled-squad"
    try:
        hf.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"the hub does not give {name}")
    articles = json.loads(gzip.decompress((data / "eval/qa/xquad.en.json.gz").read_bytes()))["data"]
    paragraphs = sorted(
        (p for a in articles for p in a["paragraphs"]), key=lambda p: -len(p["context"])
    )
    sample = [{"context": p["context"]} | p["qas"][0] for p in paragraphs[::8]]
    (path := tmp_path / "sample.json").write_text(json.dumps(sample))
    task = {"kind": "qa", "train": str(path), "dev": str(path), "epochs": 0, "seeds": 1}

    folder, metrics = tune(tmp_path, task, name)

    ours = load(folder).predict([{"text": s["context"], "question": s["question"]} for s in sample])
    theirs = opened(hf.AutoModelForQuestionAnswering, name)
    expected = [their_answer(*theirs, s["question"].strip(), s["context"]) for s in sample]
    assert [own["answer"] for own in ours] == expected
    assert metrics["f1"] > 0.7
