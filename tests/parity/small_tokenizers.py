"""Small tokenizers of each style, trained on the project's own rows by the libraries that define the formats."""

import io
import json
from pathlib import Path

import sentencepiece
from product import OWN_ROWS, read_rows
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

STYLES = ("digits", "split", "removed", "prepend", "metaspace", "gemma")
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def corpus() -> list[str]:
    return [messages[0]["content"] for row in read_rows(OWN_ROWS) for messages in row.values()] + [
        "system user assistant"
    ] * 50


def byte_level(style: str, size: int) -> Tokenizer:
    """As SmolLM2 (digits), Llama 3 and Qwen (split), and OLMo (removed) are built."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=style == "split"))
    first = {
        "digits": pre_tokenizers.Digits(individual_digits=True),
        "split": pre_tokenizers.Split(Regex(WORDS), "isolated"),
        "removed": pre_tokenizers.Split(Regex(WORDS), "removed", invert=True),
    }[style]
    last = pre_tokenizers.ByteLevel(add_prefix_space=style == "removed", use_regex=style == "digits")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, last])
    tokenizer.decoder = decoders.ByteLevel()
    if style == "split":
        tokenizer.normalizer = normalizers.NFC()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    special = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    return tokenizer


def sentencepiece_style(style: str, size: int) -> Tokenizer:
    """As TinyLlama (prepend), Gemma, and Mistral (metaspace; here with fused unknowns) are built."""
    fallback = [f"<0x{byte:02X}>" for byte in range(256)] if style != "metaspace" else []
    draft = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=bool(fallback)))
    draft.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<s>", "</s>", "<unk>", *fallback]
    draft.train_from_iterator(
        corpus(), trainers.BpeTrainer(vocab_size=size, special_tokens=special, show_progress=False)
    )
    spec = json.loads(draft.to_str())
    spec["added_tokens"] = spec["added_tokens"][:3]
    spec["pre_tokenizer"] = None
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    if style == "prepend":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    elif style == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def write_config(folder: Path, **fields: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"bos_token": "<s>", "eos_token": "</s>", **fields}) + "\n"
    )


def make_tokenizer(style: str, folder: Path) -> Tokenizer:
    tokenizer = (sentencepiece_style if style in ("prepend", "metaspace", "gemma") else byte_level)(style, 450)
    tokenizer.add_tokens(
        [
            AddedToken("<mask>", lstrip=True, normalized=False),
            AddedToken("<tool>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=True),
        ]
    )
    if style != "digits":
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    write_config(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return tokenizer


def make_sentencepiece(folder: Path) -> sentencepiece.SentencePieceProcessor:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        model_type="bpe",
        vocab_size=450,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    write_config(folder, legacy=False)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
