"""The files and the tiny model that docs/sound.md names."""

import json

from examples.tiny import byte_tokenizer
from tests.audio.sounds import encoded, put
from tests.cli.data import write_tar

CLIPS = 128


def write_speech(folder):
    files = {f"{n}.flac": encoded("flac", 0.5 + n / 10, seed=n) for n in range(8)}
    for name, data in files.items():
        put(folder / "speech" / name, data)
    write_tar(folder / "speech/0.tar", files)
    clips = (
        {"audio_filepath": f"{n % 8}.flac", "offset": n / 1000, "duration": 0.3, "text": f"clip {n}"}
        for n in range(CLIPS)
    )
    (folder / "speech/train.jsonl").write_text("".join(json.dumps(clip) + "\n" for clip in clips))


def prepare(folder):
    import transformers as hf

    write_speech(folder)
    place, tokenizer = folder / "openai/whisper-tiny", hf.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer())
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = hf.WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=8,
        max_source_positions=50,
        begin_suppress_tokens=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **{f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")},
    )
    for part in (hf.WhisperForConditionalGeneration(config), hf.WhisperFeatureExtractor(chunk_length=1), tokenizer):
        part.save_pretrained(place)
