import torch

from decomps.inductor.tuning import timing


def compiled(function, lower=(), dynamic=False):
    options = {"lower": lower}
    return torch.compile(
        function, backend="decomps", fullgraph=True, dynamic=dynamic, options=options
    )


def together(functions):
    """One function of a list of arguments for each. A graph costs seconds, however small it is."""
    return lambda arguments: [f(*each) for f, each in zip(functions, arguments, strict=True)]


def with_gradients(function, arguments):
    """For each part of a `together`: its result, then the gradients of its arguments."""
    results = function(arguments)
    seeded = torch.Generator().manual_seed(0)
    cotangents = [torch.randn(t.shape, generator=seeded).to(t) if t.ndim else None for t in results]
    leaves = [[t for t in each if t.requires_grad] for each in arguments]
    flat = [t for each in leaves for t in each]
    gradients = iter(torch.autograd.grad(results, flat, cotangents))
    return [[r, *(next(gradients) for _ in each)] for r, each in zip(results, leaves, strict=True)]


def assert_parts_agree(got, want, share):
    for number, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        try:
            timing.assert_agree([a.to(b) for a, b in zip(ours, theirs, strict=True)], theirs, share)
        except AssertionError as error:
            raise AssertionError(f"part {number}: {error}") from None


def assert_same_steps(functions, arguments, compile=compiled, **tolerances):
    both = together(functions)
    got, want = (with_gradients(f, arguments) for f in (compile(both), both))
    torch.testing.assert_close(got, want, **tolerances)
