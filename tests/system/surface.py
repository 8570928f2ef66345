"""Reads the public surface off the product, one fact a line, for the lists in surface/.

`python tests/system/surface.py` adds what is new to those lists. It never removes a line.
"""

import ast
import copy
import json
import re
import subprocess
import tempfile
from pathlib import Path

import manual
import stored
from harness import BUILD, PROGRAMS, ROOT, Lab

LISTS = Path(__file__).with_name("surface")


def output_of(*argv):
    return subprocess.check_output(argv, text=True)


def without_parameter_names(declaration):
    head, parameters = declaration.rstrip(")").split("(", 1)
    types = [re.sub(r"(?<=[ *])\w+$", "", each.strip()).strip() for each in parameters.split(",")]
    return f"{head}({', '.join(types)})"


def c_declarations(header):
    """With all that a compiled program depends on: types, values and the order of members."""
    text = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    yield from re.findall(r"^#define ROUNDEL_(?!API\b)\w+ .+", text, re.MULTILINE)
    text = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split())
    for name, body in re.findall(r"enum (\w+) \{(.*?)\}", text):
        value = -1
        for constant, given in re.findall(r"(\w+)(?: = (-?\d+))?", body):
            value = int(given) if given else value + 1
            yield f"enum {name} {constant} = {value}"
    yield from re.findall(r"struct \w+ \{.*?\}", text)
    for declaration in re.findall(r"(?:ROUNDEL_API |(?=typedef ))([^;]+);", text):
        yield without_parameter_names(declaration)


def c():
    yield from c_declarations((ROOT / "include/roundel.h").read_text())
    library = BUILD / "libroundel.so"
    for line in output_of("nm", "--dynamic", "--defined-only", library).splitlines():
        yield f"exported {line.split()[-1]}"
    yield "soname " + re.search(r"soname: \[(.*)\]", output_of("readelf", "-d", library))[1]


def python_signature(name, function):
    """Each keyword-only argument has a line of its own, so that one more is only an addition."""
    arguments = copy.deepcopy(function.args)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    for keyword, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        yield f"{name} takes {keyword.arg}=" + (ast.unparse(default) if default else "")
    arguments.kwonlyargs, arguments.kw_defaults = [], []
    yield f"{name}({ast.unparse(arguments)})"


def python_members(name, definition, definitions):
    if isinstance(definition, ast.FunctionDef):
        yield from python_signature(name, definition)
        return
    yield name
    for base in map(ast.unparse, definition.bases):
        if base.endswith("Error") or base not in definitions:
            yield f"{name} derives from {base}"
        else:
            yield from python_members(name, definitions[base], definitions)
    fields = [ast.unparse(each.target) for each in definition.body if type(each) is ast.AnnAssign]
    yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    methods = [each for each in definition.body if isinstance(each, ast.FunctionDef)]
    if fields and not methods:  # A dataclass that programs fill.
        yield f"{name}({', '.join(fields)})"
    for member in methods:
        # Programs make the frameworks' classes themselves, and the frameworks call the hooks.
        if member.name == "__init__" and name.count(".") > 1:
            yield from python_signature(name, member)
            for options in re.findall(r"Unpack\[(\w+)\]", ast.unparse(member.args)):
                for option in definitions[options].body:
                    if isinstance(option, ast.AnnAssign):
                        yield f"{name} takes {option.target.id}="
        elif member.name in ("__enter__", "__exit__"):
            yield f"{name}.{member.name}"
        elif not member.name.startswith(("_", "on_")):
            if any("property" in ast.unparse(each) for each in member.decorator_list):
                yield f"{name}.{member.name}"
            else:
                yield from python_signature(f"{name}.{member.name}", member)


def python():
    """From the source, since importing Keras and Lightning takes seconds."""
    modules = {path.stem: ast.parse(path.read_text()) for path in ROOT.glob("python/roundel/*.py")}

    def defined_in(*stems):
        nodes = [node for stem in stems for node in modules[stem].body]
        return {n.name: n for n in nodes if isinstance(n, ast.ClassDef | ast.FunctionDef)}

    private = sorted(stem for stem in modules if stem.startswith("_"))
    for stem in sorted(modules.keys() - private | {"__init__"}):
        definitions = defined_in(*private, stem)
        for node in ast.walk(modules[stem]):
            if isinstance(node, ast.ImportFrom) and node.level == 1 and node.module:
                home = defined_in(node.module)
                definitions |= {n.name: home[n.name] for n in node.names if n.name in home}
        package = "roundel" if stem == "__init__" else f"roundel.{stem}"
        assigned = [node for node in modules[stem].body if isinstance(node, ast.Assign)]
        (names,) = [node.value for node in assigned if ast.unparse(node.targets[0]) == "__all__"]
        for name in ast.literal_eval(names):
            yield from python_members(f"{package}.{name}", definitions[name], definitions)


def commands():
    for name in manual.commands():
        usage = "roundel " + manual.usage(name)
        option = r"\[--[^]]*\](?:\.\.\.)?|--\S+ \S+"
        yield " ".join(re.sub(option, "", usage).split())
        yield from (f"roundel {name} {each}" for each in re.findall(option, usage))


def job():
    return output_of(PROGRAMS / "job_keys").splitlines()


def sources():
    paths = [*ROOT.glob("src/*/*.[ch]"), *ROOT.glob("src/*/*.py"), *ROOT.glob("python/*/*.py")]
    return "".join(path.read_text() for path in paths)


def http():
    """The dashboard's /api/ serves only its own page, and is not public."""
    macros = output_of("cc", "-E", "-dM", ROOT / "src/net/http.h")
    names = re.findall(r"#define ((?:PATH|HEADER)_(?!ROOT)\w+)", macros)
    probe = "".join(f"{name.split('_')[0].lower()} {name}\n" for name in names)
    argv = ["cc", "-E", "-P", "-imacros", ROOT / "src/net/http.h", "-"]
    expanded = subprocess.check_output(argv, input=probe, text=True)
    yield from re.sub(r'" *"|"', "", expanded).strip().splitlines()
    yield from (f"path {path}" for path in re.findall(r'page_content \w+ = \{"(.*?)"', sources()))
    for name in re.findall(r'put_(?:family|gauge|means)\(out, "(\w+)"', sources()):
        yield f"prometheus roundel_{name}"
    for name, label in re.findall(r'put_sample\(out, "(\w+)", "(\w+)"', sources()):
        yield f"prometheus roundel_{name}{{{label}}}"


def environment():
    return re.findall(r'"((?:ROUNDEL|MLFLOW|CLEARML)_[A-Z0-9_]+)[="]', sources())


# Members whose keys are the user's own.
OPEN_ENDED = {"config", "metrics", "evaluation", "excluded", "evaluation_excluded"}
JSON_TYPES = {str: "string", int: "number", float: "number", list: "array", dict: "object"}
JSON_TYPES |= {bool: "boolean", type(None): "null"}


def json_shapes(value, path=""):
    if value not in ("NaN", "Infinity", "-Infinity"):
        yield f"{path or '.'} {JSON_TYPES[type(value)]}"
    if isinstance(value, list):
        for item in value:
            yield from json_shapes(item, f"{path}[]")
    elif isinstance(value, dict) and path.rpartition(".")[2] not in OPEN_ENDED:
        for key, item in value.items():
            yield from json_shapes(item, f"{path}.{key}")


def outputs():
    """What the commands print of the stored runs, which between them have every member."""
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        for case in stored.CASES:
            stored.unpack(case, lab.folder / case)
            dir = f"{case}/{stored.CASES[case].dir}"
            for command in ("status", "metrics", "ls"):
                printed = json.loads(lab.roundel(command, dir, "--json").stdout)
                kind = " (tracked)" if case == "tracked" and command != "metrics" else ""
                yield from (f"{command} --json{kind} {shape}" for shape in json_shapes(printed))
            yield "metrics --csv " + lab.roundel("metrics", dir, "--csv").stdout.split("\n")[0]


KINDS = {kind.__name__: kind for kind in (c, python, commands, job, http, environment, outputs)}


def listed(kind):
    return set((LISTS / f"{kind}.txt").read_text().splitlines())


if __name__ == "__main__":
    for kind, read in KINDS.items():
        lines = sorted(listed(kind) | set(read()))
        (LISTS / f"{kind}.txt").write_text("".join(f"{line}\n" for line in lines))
