"""Learn to tell which runs will fail, from what was known when their third step started.

graphagent dataset .graphagent -o data --at-step 3
python examples/train_gnn.py
"""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as loss_of
from torch.nn.functional import one_hot
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphSAGE, global_mean_pool

from graphagent_exporters import TraceDataset

torch.manual_seed(0)

train, test = (TraceDataset("data", split, features="all") for split in ("train", "test"))
gnn = GraphSAGE(train.num_features + len(train.vocabulary), 32, num_layers=2, out_channels=1)
optimizer = torch.optim.Adam(gnn.parameters(), lr=0.01)


def predict(batch):
    x = torch.cat([batch.x, one_hot(batch.node_id, len(train.vocabulary))], dim=1)
    return global_mean_pool(gnn(x, batch.edge_index), batch.batch, len(batch))[:, 0]


for batch in [*DataLoader(train, batch_size=32, shuffle=True)] * 20:
    optimizer.zero_grad()
    loss_of(predict(batch), batch.y).backward()
    optimizer.step()

unseen = next(iter(DataLoader(test, batch_size=len(test))))
right = ((predict(unseen) > 0) == unseen.y).float().mean()
failed = unseen.y.mean()
print(f"{right:.0%} right on {len(test)} later runs, of which {failed:.0%} failed")
print(f"{1 - failed:.0%} right by always guessing success")
