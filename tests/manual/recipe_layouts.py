"""What the recipe of docs/layouts.md reads."""

import pyarrow as pa
import pyarrow.parquet as pq

from tests.tokens import WORDS, as_text, random_documents, word_tokenizer

MODEL = "distilbert/distilbert-base-uncased"  # A folder of this name comes before the Hub.


def prepare(folder):
    from transformers import DistilBertConfig, DistilBertForSequenceClassification, PreTrainedTokenizerFast

    sizes = {"dim": 8, "hidden_dim": 8, "n_layers": 1, "n_heads": 1}
    calm = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    model = DistilBertForSequenceClassification(DistilBertConfig(vocab_size=WORDS, **sizes, **calm))
    for part in (model, PreTrainedTokenizerFast(tokenizer_object=word_tokenizer(), pad_token="<unk>")):
        part.save_pretrained(folder / MODEL)
    (folder / "reviews/data").mkdir(parents=True)
    for split, count in {"train": 70, "test": 11}.items():
        texts = list(map(as_text, random_documents(count, 20, count)))
        table = pa.table({"text": texts, "label": [len(text) % 2 for text in texts]})
        pq.write_table(table, folder / f"reviews/data/{split}-00000-of-00001.parquet")
