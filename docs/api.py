"""Builds the API reference from the docstrings, into the folder that is named."""

import inspect
import sys
from pathlib import Path

import pdoc

import gwm_jax as gwm

# pdoc reads a module's dictionary, and these names load on first use.
vars(gwm).update({name: getattr(gwm, name) for name in gwm.__all__})

modules = gwm, gwm.groups, gwm.methods, gwm.control, gwm.nets
public = (getattr(module, name) for module in modules for name in module.__all__)
for cls in filter(inspect.isclass, public):
    for _, member in inspect.getmembers(cls, lambda x: callable(x) or isinstance(x, property)):
        if (member.__doc__ or "").startswith("Internal"):
            function = member.fget if isinstance(member, property) else inspect.unwrap(member)
            member.__doc__ = function.__doc__ = "@private"

pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc("gwm_jax", output_directory=Path(sys.argv[1]))
