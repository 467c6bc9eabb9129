import json

import feedline as fl
from tests.jobs import flat, run


def labelled(labels):
    return fl.sequence([{"id": number, "label": label} for number, label in enumerate(labels)])


def jsonl(folder, lines, name="a"):
    """A line that is no string is written as JSON."""
    path = folder / f"{name}.jsonl"
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
    return fl.jsonl(path)


def epochs_of(data, count, field="id"):
    values = [row[field] for row in flat(run(data.batch(len(data)), epochs=count))]
    return [values[start : start + len(data)] for start in range(0, len(values), len(data))]


def ids_of(data):
    return [record["id"] for record in data]


def add_noise(record, rng):
    return {**record, "noise": rng.random()}


def state_of(data):
    return fl.Loader(data.batch(2), workers=0).state_dict()


def resumes(data, state):
    try:
        fl.Loader(data.batch(2), workers=0).load_state_dict(state)
    except fl.StateError:
        return False
    return True
