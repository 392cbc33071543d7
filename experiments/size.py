"""How large the package is, and how many fixed numbers steer its decisions."""

import ast
import re
from pathlib import Path

import gwm_jax as gwm
from experiments import harness


def thresholds(source: str) -> set[str]:
    """A module's numeric constants that stand in an ordering comparison. Size limits count too."""
    tree = ast.parse(source)
    constants = {
        target.id
        for node in tree.body
        if isinstance(node, ast.Assign) and not re.search(r"[\"']", ast.unparse(node.value))
        for target in ast.walk(node.targets[0])
        if isinstance(target, ast.Name) and target.id.isupper()
    }
    orderings = ast.Lt, ast.LtE, ast.Gt, ast.GtE
    return constants & {
        name.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and any(isinstance(op, orderings) for op in node.ops)
        for name in ast.walk(node)
        if isinstance(name, ast.Name)
    }


def counted(_: Path, folder: Path) -> harness.Row:
    sources = [path.read_text() for path in folder.rglob("*.py")]
    lines = sum(len(source.splitlines()) for source in sources)
    return {"lines": lines, "thresholds": sum(len(thresholds(source)) for source in sources)}


def main() -> None:
    results, root = harness.Results("size"), Path(gwm.__file__).parent
    for folder in [*sorted(path.parent for path in root.glob("*/__init__.py")), root]:
        results.add(folder.name, counted, folder)
    results.publish({name: lambda row, key=name: row[key] for name in ("lines", "thresholds")})  # type: ignore[misc]


if __name__ == "__main__":
    harness.launch(main)
