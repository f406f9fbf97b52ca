"""Lets a script import flash-attn, which a machine without a GPU can seldom install.

Code that only looks for it is told the truth, so that it takes the path of a real run in the same environment.
"""

import ast
import linecache
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType
from typing import Any

from ...card.places import is_script
from ...card.replacing import always
from .kernels import card_part, recorder
from .patching import Patch

_EXTENSIONS = ("flash_attn_2_cuda", "flash_attn_3_cuda", "flash_attn_3._C")
# The modules that we have, each with its major version, and the releases whose functions they follow.
_VERSIONS = {"flash_attn": 2, "flash_attn.flash_attn_interface": 2, "flash_attn_interface": 3}
_RELEASES = {2: "2.8.3", 3: "3.0.0"}
_PADDING = "flash_attn.bert_padding"
_PASSING_ON = ("<module>", "find_spec", "<genexpr>")  # These only pass an import on, as do the hooks named for it.
_CATCHING = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


class _ExtensionFinder:
    """Comes first, so that an installed flash-attn's CUDA extension is never loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _EXTENSIONS and PathFinder.find_spec(name, path):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        card_recorder = recorder()
        card_part("extensions").fill_with_unknown_kernels(card_recorder, module)


class _AbsentFinder:
    """Comes last, so it is asked only for what is not installed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in (*_VERSIONS, _PADDING):
            return None
        prober = None if "." in name else _prober(sys._getframe(1))
        if not prober:
            return ModuleSpec(name, self, is_package=name == "flash_attn")  # type: ignore[arg-type]
        if is_script(prober):
            _remark(
                "The script looks for flash-attn, which is not installed here. With it, a run may take less memory."
            )
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        card_recorder, name = recorder(), module.__name__
        if name == _PADDING:
            vars(module).update(card_part("flash").PADDING_FUNCTIONS)
            return
        version = _VERSIONS[name]
        vars(module).update(card_part("flash").attention_functions(card_recorder, version))
        module.__version__ = _RELEASES[version]
        if "." not in name:
            _remark(
                f"flash-attn {version} is not installed here. It was played all the same, and the real run needs it."
            )


def _remark(sentence: str) -> None:
    recorder().card.note("remark", sentence)


def _prober(frame: FrameType | None) -> FrameType | None:
    """The frame that would go on if the import failed. It may be importing a module that imports flash-attn."""
    is_asked_only = False
    while frame:
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if module.partition(".")[0] in ("importlib", "_frozen_importlib", "_frozen_importlib_external", "pkgutil"):
            is_asked_only = is_asked_only or (module == "importlib.util" and function == "find_spec")
        elif is_asked_only or any(frame.f_lineno in lines for lines in _guarded_lines(frame.f_code.co_filename)):
            return frame
        elif function not in _PASSING_ON and "import" not in function:
            return None
        frame = frame.f_back
    return None


@cache
def _guarded_lines(file: str) -> list[range]:
    """Those whose ImportError is caught, and is not followed by another error or by an exit."""
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:
        return []
    bodies = [node.body for node in nodes if isinstance(node, ast.Try) and any(map(_goes_on, node.handlers))]
    bodies += [node.body for node in nodes if isinstance(node, ast.With) and "suppress" in _names(node.items[0])]
    return [range(body[0].lineno, (body[-1].end_lineno or 0) + 1) for body in bodies]


def _goes_on(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    is_fatal = isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and "exit" in _names(last))
    return not is_fatal and (handler.type is None or bool(_CATCHING & _names(handler.type)))


def _names(node: ast.AST) -> set[str]:
    return {getattr(part, "id", getattr(part, "attr", "")) for part in ast.walk(node)}


def _let_models_ask(modeling: Any) -> None:
    """Once a model asks for flash-attn by name, transformers' own checks find it."""
    utilities: Any = import_module("transformers.modeling_flash_attention_utils")
    usual = getattr(modeling.PreTrainedModel, "_check_and_adjust_attn_implementation", None)

    def check(model: Any, attn_implementation: str | None, *args: Any, **kwargs: Any) -> Any:
        for version, package in ((2, "flash_attn"), (3, "flash_attn_interface")):
            name = f"is_flash_attn_{version}_available"
            if str(attn_implementation).endswith(f"flash_attention_{version}") and not getattr(utilities, name)():
                import_module(package)
                for module in (modeling, utilities):
                    setattr(module, name, always(True))
                utilities.is_flash_attn_greater_or_equal_2_10 = always(True)
                checks = getattr(utilities, "FLASH_ATTENTION_COMPATIBILITY_MATRIX", {})  # from version 5 on
                checks.get(version, {})["general_availability_check"] = always(True)
        return usual(model, attn_implementation, *args, **kwargs)  # type: ignore[misc]

    if usual:
        modeling.PreTrainedModel._check_and_adjust_attn_implementation = check


def install() -> None:
    sys.meta_path.insert(0, _ExtensionFinder())
    sys.meta_path.append(_AbsentFinder())


PATCHES: list[Patch] = [("transformers.modeling_utils", _let_models_ask)]
