"""Each kind of loss and of graph trains as it does in PyTorch."""

import unittest

import torch
from torch import nn
from torch.nn import functional

from exported.testing.harness import SAMPLES, STEPS, Case, export

LAYOUTS = [
    "--microbatch=4",
    "--microbatch=2 --data_parallel=2 --shard=parameters --layout=auto",
    "--microbatch=1 --pipeline=2 --data_parallel=2 --partition=uniform",
]


class Net(nn.Module):
    """Three blocks, and then `finish(self, hidden, y)` for the loss."""

    def __init__(self, finish):
        super().__init__()
        self.finish = finish
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True)) for _ in range(3)
        )
        self.scale = nn.Parameter(torch.ones(4))
        self.unused = nn.Linear(2, 2)
        self.register_buffer("class_weights", torch.tensor([1.0, 2, 3, 4]), persistent=False)
        self.register_buffer("mean", torch.zeros(4))
        self.offset = torch.arange(4.0)

    def forward(self, x, y):
        for block in self.blocks:
            x = x + block(x * self.scale)
        return self.finish(self, x + self.offset, y)


def data():
    """A third of the labels are ignored, and some samples have none."""
    y = torch.randint(4, (SAMPLES, 3)).masked_fill(torch.rand(SAMPLES, 3) < 0.3, -100)
    y[1::6] = -100
    return {"x": torch.randn(SAMPLES, 3, 4), "y": y}


def cross_entropy(hidden, y, **options):
    return functional.cross_entropy(hidden.transpose(1, 2), y, **options)


def masked_mean(_, hidden, y):
    mask = (y >= 0).float()
    return -(hidden.sin().sum(-1) * mask).sum() / mask.sum().clamp(min=1)


def two_terms(net, hidden, y):
    odd = y.masked_fill(y % 2 == 0, -100)
    penalty = net.scale.square().sum() + hidden.square().mean()
    return (cross_entropy(hidden, y) + cross_entropy(-hidden, odd)) / 2 + 0.1 * penalty


def control_flow(net, hidden, y):
    with torch.no_grad():
        target = hidden.tanh()
    with torch.autocast("cpu", enabled=False):
        hidden = net.blocks[0](hidden.float())
    hidden = torch.cond(net.scale.sum() > 0, torch.sin, torch.cos, (hidden,))
    _, hidden = torch.while_loop(
        lambda i, _: i < 2, lambda i, h: (i + 1, h.sin()), (torch.tensor(0), hidden)
    )
    rows = hidden.shape[0] * 3
    return functional.mse_loss(hidden.reshape(rows, -1), target.view(rows // 3, 3, 4).flatten(0, 1))


def causal_attention(_, hidden, y):
    heads = hidden.unflatten(2, (2, 2)).transpose(1, 2)
    mixed = functional.scaled_dot_product_attention(heads, heads.sin(), heads.cos(), is_causal=True)
    return cross_entropy(mixed.transpose(1, 2).flatten(2), y)


def kept(y):
    return (y >= 0).float()


def filled_in_place(_, hidden, y):
    terms = torch.zeros(3)
    terms[0] = cross_entropy(hidden, y)
    terms[1] += hidden.square().sum()
    terms[1] /= kept(y).sum()
    total = torch.tensor(0.0)
    total += terms.sum()
    return total * hidden.shape[0]


def masks_like_the_outputs(_, hidden, y):
    mask = (y >= 0).type_as(hidden).unsqueeze(-1).expand_as(hidden)
    return (hidden.square() * mask).sum() / mask.view_as(hidden).sum()


def stacked(_, hidden, y):
    means = torch.stack([hidden.abs().mean(), cross_entropy(hidden, y), cross_entropy(-hidden, y)])
    return means.sum() + hidden.square().mean(0).sum() + hidden.sin().sum(0).mean()


def scaled_counts(_, hidden, y):
    errors, count = hidden.square().sum(-1) * kept(y), kept(y).sum()
    quotients = 0.5 * errors.sum() / 4 / count + errors.mean() / kept(y).mean()
    products = count.reciprocal() * errors.sum() + errors.sum() / hidden.shape[0]
    return quotients + products + errors.sum() / (y >= 0).sum().item()


def random_mask(_, hidden, y):
    """It is 1 whatever is drawn."""
    mask = (torch.rand(hidden.shape) < 0.7).float()
    return ((hidden * 0 + 1) * mask).sum() / mask.sum()


LOSSES = {
    "filled in place": filled_in_place,
    "masks like the outputs": masks_like_the_outputs,
    "stacked": stacked,
    "scaled counts": scaled_counts,
    "a teacher's labels": lambda _, h, y: (
        cross_entropy(h, h.detach().transpose(1, 2).sin().softmax(1)) + cross_entropy(h, y)
    ),
    "class weights": lambda net, h, y: 2 * cross_entropy(h, y, weight=net.class_weights),
    "nll": lambda _, h, y: functional.nll_loss(h.log_softmax(-1).flatten(0, 1), y.flatten()),
    "smoothing": lambda _, h, y: cross_entropy(h, y, label_smoothing=0.1),
    "sum": lambda _, h, y: cross_entropy(h, y, reduction="sum"),
    "selected rows": lambda _, h, y: h[y >= 0].square().mean(),
    "masked mean": masked_mean,
    "two terms": two_terms,
    "control flow": control_flow,
    "causal attention": causal_attention,
}


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Tracking(nn.Module):
    """Its first and last layers share a buffer that changes, and its middle one drops paths."""

    def __init__(self, keep):
        super().__init__()
        self.keep = keep
        self.first = nn.Linear(4, 4)
        self.body = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)])
        self.body[0].register_buffer("mean", torch.zeros(4))
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x, y):
        x = self.body[0](self.first(x)) - self.body[0].mean.clone()
        if self.training and self.keep < 1:
            x = x * x.new_empty(x.shape[0], 1, 1).bernoulli_(self.keep).div_(self.keep)
            x = x.div(self.keep) * (self.keep + torch.rand(x.shape[0], 1, 1)).floor_()
        x = self.body[2](self.body[1](x))
        if self.training:
            self.body[0].mean.lerp_(x.detach().mean((0, 1)), 0.5)
        return cross_entropy(self.norm(x), y)


class GraphsTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def test_microbatches_give_the_whole_batchs_loss_and_gradient(self):
        for name, finish in LOSSES.items():
            with self.subTest(name):
                Case(Net(finish), data()).check(*LAYOUTS)

    def test_buffers_change_in_training_alone(self):
        model, tensors = Tracking(keep=1), data()
        for program in [export(model, tensors), export(model, tensors).run_decompositions({})]:
            Case(model, tensors, program=program).check("--valid_every=1", "--pipeline=2")

    def test_stochastic_depth_is_off_in_validation(self):
        case = Case(Tracking(keep=0.7), data())
        run = case.train()
        self.assertNotIn("Warning", run.stderr)
        case.check_validation(run)

    def test_other_noise_is_announced(self):
        case = Case(Net(lambda _, h, y: cross_entropy(h + torch.randn_like(h), y)), data())
        self.assertIn("nothing turns off aten::randn_like", case.train().stderr)

    def test_a_mask_that_is_not_rescaled_is_no_stochastic_depth(self):
        case = Case(Net(lambda _, h, y: (h * torch.empty_like(h).bernoulli_(0.3)).mean()), data())
        self.assertIn("nothing turns off aten::bernoulli_", case.train().stderr)

    def test_other_losses_are_averaged_over_microbatches_and_announced(self):
        for finish in [
            lambda _, h, y: h.square().mean().sqrt(),
            lambda _, h, y: h.square().sum() / h.abs().sum(),
            lambda _, h, y: functional.mse_loss(h.mean(0), torch.ones(3, 4), reduction="sum"),
        ]:
            case = Case(Net(finish), data())
            run = case.train("--microbatch=2")
            self.assertIn("computed on each microbatch", run.stderr)
            torch.testing.assert_close(run.column("loss"), case.reference(2)[0], rtol=1e-4, atol=0)

    def test_a_random_mask_is_drawn_once(self):
        losses = Case(Net(random_mask), data()).train("--microbatch=3").column("loss")
        torch.testing.assert_close(torch.tensor(losses).float(), torch.ones(STEPS))

    def test_a_lone_sample_leaves_the_running_variance_finite(self):
        model = Net(lambda net, h, y: net.norm(h[:, 0]).square().mean())
        model.norm = nn.BatchNorm1d(4)
        case = Case(model, data())
        run = case.train("--microbatch=5")
        self.assertTrue(torch.load(run.out / "model.pt")["norm.running_var"].isfinite().all())
        case.check_validation(run)

    def test_a_lost_backward_is_announced(self):
        case = Case(Net(lambda _, h, y: cross_entropy(Reversal.apply(h), y)), data())
        self.assertIn("autograd.Function in the top module", case.train().stderr)

    def test_a_resume_takes_other_weights_but_no_other_constants(self):
        def scaled(factor):
            return Net(lambda _, h, y: factor * cross_entropy(h, y))

        case = Case(scaled(0.5), data())
        out = case.train().out
        shifted = scaled(0.5)
        shifted.offset += 1
        for model, code in [(scaled(0.5), 0), (scaled(0.25), 1), (shifted, 1)]:
            torch.export.save(export(model, case.data), case.program)
            run = case.train(out=out)
            self.assertEqual(bool(run.code), bool(code), run.stderr)
            self.assertIn("program was" if code else "already finished", run.stderr)

    def test_named_losses(self):
        model = Net(lambda _, h, y: h)
        program = export(model, data())
        for flags, loss in {
            "--loss=cross_entropy --target=y": lambda it, b: cross_entropy(
                it(b["x"], b["y"]), b["y"]
            ),
            "--loss=mse --target=z": lambda it, b: functional.mse_loss(it(b["x"], b["y"]), b["z"]),
        }.items():
            tensors = data() | {"z": torch.randn(SAMPLES, 3, 4)}
            Case(model, tensors, program=program, flags=flags, loss=loss).check(*LAYOUTS)

    def test_frozen_parameters_stay(self):
        model = Net(LOSSES["nll"])
        model.blocks[1].requires_grad_(False)
        Case(model, data()).check(*LAYOUTS)


if __name__ == "__main__":
    unittest.main()
