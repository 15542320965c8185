"""The ops that the expert layers of transformers define. They bring their own metas."""

from metas.libraries import OpLibrary

LIBRARY = OpLibrary(
    "transformers",
    probe="grouped_mm_fallback",
    provider="transformers.integrations.moe",
    waits_for_provider=True,
)
