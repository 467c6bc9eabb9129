"""torchdata's StatefulDataLoader over feedline data, stopped and resumed. A stock DataLoader works the same way.

python examples/with_dataloader.py
"""

from torchdata.stateful_dataloader import StatefulDataLoader

import feedline as fl
from feedline.torch import IterableDataset


def new_loader():
    data = fl.sequence(range(10)).shuffle().batch(4)
    return StatefulDataLoader(IterableDataset(data), batch_size=None, num_workers=2)


if __name__ == "__main__":
    loader = new_loader()
    print("before the stop:", next(iter(loader)).tolist())
    state = loader.state_dict()

    loader = new_loader()
    loader.load_state_dict(state)
    print("the rest:", [batch.tolist() for batch in loader])
    print("the next epoch:", [batch.tolist() for batch in loader])
