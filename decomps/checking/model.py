"""`decomps.check`."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from decomps.bundle.sharing import Bundle, Sources, make_bundle
from decomps.checking import loading
from decomps.checking.bundle_check import Batches, BundleCheck, example_batches
from decomps.checking.lowering_check import LoweringCheck, reporting_on
from decomps.checking.references import batches_for
from decomps.checking.report import NO_GRADIENTS, InputError, Report
from decomps.checking.running import ModelRun
from decomps.checking.table_check import TableCheck
from decomps.checking.target_check import TargetCheck
from decomps.checking.text import first_line
from decomps.core import selection
from decomps.core.inputs import as_arguments
from decomps.core.options import Options
from decomps.lowering import tables
from decomps.lowering.targets import TargetLike, find_target
from decomps.passes.legalize import devices
from decomps.training.observers import sized_observers
from decomps.training.step import TrainingStep
from decomps.verify import reference
from decomps.verify.comparison import Results
from metas.compat import tracing


@tracing.comparing()
def check(
    model: Callable[..., Any] | Sources,
    inputs: Any = None,
    table: Mapping[Any, Callable[..., Any]] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool | None = None,
    dynamic: bool = False,
    target: TargetLike | None = None,
    max_size: int | None = None,
    timeout: float = 600,
    steps: int | None = None,
) -> Report:
    """Run a step of `model` in eager and lowered with `table`, and report how they compare.

    `inputs` is a tuple of arguments, a dict of keyword arguments, or a single argument. The
    model, its gradients, the inputs and the random state are left as they were.

    With a `target`, the model is exported, lowered and run there, each run within `timeout`
    seconds. Gradients are checked by default only without a target.

    A `TrainingStep` takes `steps` steps beside eager, on its example batch, or on `inputs`: one
    batch, or an iterable of them. A dict of methods, as `save` takes it, is called in turn `steps`
    times. `inputs` may then give a method, by its name, a list of inputs in place of its example.
    """
    if table is not None and target is not None:
        raise ValueError("give either a table or a target: a target has its own table")
    if table is None:
        options = (
            Options() if target is None else selection.parse_options(target=find_target(target))
        )
        table = tables.table_with(options)
    elif isinstance(table, Mapping):
        options, table = selection.options_of(table), selection.with_late_entries(table)
    else:
        raise TypeError(f"table must map ops to functions, got {type(table).__name__}")
    lowering, backend = (
        LoweringCheck(options, table, max_size, timeout),
        None if target is None else options.target,
    )
    if isinstance(model, TrainingStep):
        if dynamic or backward is False:
            raise ValueError(
                "a training step has its own dynamic sizes, and always a backward pass"
            )
        batches = {"step": batches_for(model, inputs, kwargs, steps)}
        return BundleCheck(make_bundle(model), lowering, backend).report_on(batches)
    if isinstance(model, Mapping):
        if dynamic or backward or kwargs:
            raise ValueError("methods take neither dynamic, backward nor kwargs")
        bundle = make_bundle(model)
        return BundleCheck(bundle, lowering, backend).report_on(_batches(bundle, inputs, steps))
    if steps is not None:
        raise ValueError("steps is for what `training_step` returns, and for a dict of methods")
    backward = target is None if backward is None else backward
    needs_bundle = None
    program = model if isinstance(model, ExportedProgram) else None
    report = lowering.report
    if program is not None:
        if inputs is None and kwargs is None and program.example_inputs:
            inputs, kwargs = program.example_inputs
        if (backend and backend.cpu_only) or loading.lacks_its_device(program):
            program = devices.on_the_cpu(program)
            inputs, kwargs = tree_map_only(Tensor, Tensor.cpu, (inputs, kwargs))
        if names := loading.provide_stand_ins(program):
            report.notes.append(f"Only CUDA has {', '.join(names)}: a stand-in stood for eager.")
        model = program.module()
    model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
    if not callable(model):
        raise TypeError(f"model must be a module or a function, got {type(model).__name__}")
    tables.apply_patches()
    args, keywords = as_arguments(inputs, kwargs, model)
    with sized_observers(model, lambda args, kwargs: model(*args, **kwargs), args, keywords):
        run = ModelRun(model, args, keywords, backward and backend is None)
        eager = _run_eager(run, report)
        with reference.recording_unverified() as unverified, reporting_on(backend, report):
            if backend is None:
                TableCheck(run, options, table, dynamic, report).run(eager, program)
            else:
                (on_target := TargetCheck(lowering)).run(run, program, backward, dynamic)
                needs_bundle = on_target.needs_bundle
    if needs_bundle is not None and not backward:
        report.notes = [f"It was checked as a bundle, since `lower` refuses it. {report.error}"]
        report.error, bundle = None, make_bundle(needs_bundle)
        given = {"forward": [(args, keywords)] * 3} if program else example_batches(bundle, 3)
        BundleCheck(bundle, lowering, backend).report_on(given)
    report.notes += [f"Not verified: {each}." for each in sorted(unverified)]
    return report


def _batches(bundle: Bundle, inputs: Any, steps: int | None) -> Batches:
    if steps is not None and steps < 1:
        raise ValueError(f"steps must be positive, got {steps}")
    if not isinstance(inputs := inputs or {}, Mapping) or inputs.keys() - bundle.sources.keys():
        raise ValueError(f"inputs must be a dict with some of the keys {', '.join(bundle.sources)}")
    batches = dict(example_batches(bundle, steps))
    for name, own in inputs.items():
        listed = own if isinstance(own, list) and own else [own] * len(batches[name])
        batches[name] = [as_arguments(each, None) for each in listed[:steps]]
    return batches


def _has_gradients(results: Results) -> bool:
    return any(name.startswith("gradient") for name in results)


def _run_eager(run: ModelRun, report: Report) -> Results:
    try:
        eager = run.in_eager()
    except Exception as error:
        raise InputError(f"the model refuses these inputs: {first_line(error)}") from error
    if not any(name.startswith("output") for name in eager) and not run.write_log.written:
        raise InputError("the model returns no tensor or number, so there is nothing to compare")
    if run.backward and not _has_gradients(eager):
        run.differentiates_inputs = True
        try:
            eager = run.in_eager()
        except RuntimeError:
            run.differentiates_inputs = False
            eager = run.in_eager()
        if not _has_gradients(eager):
            report.notes.append(NO_GRADIENTS)
    return eager
