"""Loads a transformers or diffusers model, by its hub name or from a folder."""

import json
from pathlib import Path
from typing import Any

import torch

from gsurg.surgery.errors import InputError, brief, suggest
from gsurg.surgery.extras import require


def load(name: str, module: str | None, dtype: str | None, trust_remote_code: bool) -> tuple[Any, str | None]:
    """Return the model and the rest of the `module` path. Of a pipeline, only the named component is loaded."""
    require("transformers", f"hf:{name}")
    kind = None if dtype is None else getattr(torch, dtype)
    try:
        config, subfolder = _config(name, "config.json"), None
        if config is None and (pipeline := _config(name, "model_index.json")) is not None:
            subfolder, _, module = (module or "").partition(".")
            components = [key for key, value in pipeline.items() if isinstance(value, list)]
            if subfolder not in components:
                raise InputError(
                    f"hf:{name} is a pipeline, so --module must name a part. {suggest(subfolder, components)}"
                )
            config = _config(name, f"{subfolder}/config.json")
        if config is None:
            raise InputError(
                f"hf:{name} has no config.json. Load it in a function of yours, as file.py:NAME."
            )
        if "_class_name" in config:
            return _diffusers(name, config["_class_name"], subfolder, kind, trust_remote_code), module
        return _transformers(name, config, subfolder, kind, trust_remote_code), module
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"hf:{name} does not load: {brief(error)}. Check the name or the folder.") from error


def _config(name: str, file: str) -> dict[str, Any] | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    path = Path(name) / file
    if not Path(name).is_dir():
        try:
            path = Path(hf_hub_download(name, file))
        except LocalEntryNotFoundError:
            raise
        except EntryNotFoundError:
            return None
    return dict(json.loads(path.read_bytes())) if path.is_file() else None


def _transformers(name: str, config: dict[str, Any], subfolder: str | None, dtype: Any, trusted: bool) -> Any:
    import transformers

    options = {"subfolder": subfolder or "", "dtype": dtype or "auto"}
    architecture, remote = next(iter(config.get("architectures") or []), ""), config.get("auto_map", {})
    if remote and trusted:
        autos = [auto for auto in remote if auto.startswith("AutoModel")] or ["AutoModel"]
        auto = next((auto for auto in autos if str(remote.get(auto)).endswith(f".{architecture}")), autos[0])
        return getattr(transformers, auto).from_pretrained(name, trust_remote_code=True, **options)
    if remote and config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise _needs_trust(name)
    known: Any = getattr(transformers, architecture, None) if architecture else None
    if _is_subclass(known, transformers.PreTrainedModel):
        return known.from_pretrained(name, **options)
    return transformers.AutoModel.from_pretrained(name, trust_remote_code=False, **options)


def _diffusers(name: str, class_name: str, subfolder: str | None, dtype: Any, trusted: bool) -> Any:
    require("diffusers", f"hf:{name}")
    import diffusers

    known: Any = getattr(diffusers, class_name, None)
    if _is_subclass(known, diffusers.ModelMixin):
        return known.from_pretrained(name, subfolder=subfolder, torch_dtype=dtype)
    if not trusted:
        raise _needs_trust(name)
    return diffusers.AutoModel.from_pretrained(
        name, subfolder=subfolder, torch_dtype=dtype, trust_remote_code=True
    )


def _is_subclass(found: Any, base: type) -> bool:
    return isinstance(found, type) and issubclass(found, base)


def _needs_trust(name: str) -> InputError:
    return InputError(f"hf:{name} comes with code of its own. If you trust it, pass --trust-remote-code.")
