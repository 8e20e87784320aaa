"""A damaged `.pt2` file loads or is refused with a message. `GSURG_TEST_SEEDS` sets how many kinds are tried."""

import io
import json
import os
import random
import re
import signal
import struct
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from gsurg.surgery.errors import InputError
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.storage.scratch import Scratch
from support import damage
from support.torch_tools import Lambda, noise, program_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does"),
]

SEEDS = range(int(os.environ.get("GSURG_TEST_SEEDS", "12")))
FILES_A_SEED = 3
SECONDS, MEMORY = 10, 1 << 30
PROGRAM, EXAMPLES = "models/model.json", "data/sample_inputs/model.pt"
WEIGHTS, CONSTANTS = "data/weights/model_weights_config.json", "data/constants/model_constants_config.json"
NEXT_STEP = re.compile(r"(Download or export it again|Make one with `gsurg export`|pass --trust-pt2)\.$")


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    """The archive of a program with a parameter, a buffer, a constant and arithmetic on a size, as gsurg writes it."""
    module = Lambda(
        lambda m, x: (m.linear(x) * m.scale + m.shift).reshape(2 * x.shape[0], 2),
        linear=torch.nn.Linear(3, 4, bias=False),
        scale=noise(4),
    )
    module.shift = noise(1)
    path = tmp_path_factory.mktemp("whole") / "m.pt2"
    with Scratch() as scratch:
        load_program(program_of(module, noise(5, 3), axis=0), scratch).save(path, external_data=False)
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"m/{name}"), data, compression)
    return buffer.getvalue()


@contextmanager
def capped():
    """Turn a hang or a huge allocation into a failure."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    handler = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("it hangs"))
    resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY, limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def refusal(data, folder):
    """Open a file, and read of it what each command does. Return the message, or None if it loads."""
    (path := folder / "m.pt2").write_bytes(data)
    with capped(), Scratch() as scratch:
        try:
            program = load_program(path, scratch)
        except InputError as error:
            message = str(error).replace(str(path), "m.pt2")
            assert message.startswith("m.pt2 ") and NEXT_STEP.search(message), message
            assert len(message) < 500 and "\n" not in message, message
            assert not re.search(r"Traceback|allocate|\b[A-Z]\w*Error\b", message), message
            return message
        program.signature(), program.rows(), program.values(), program.module_tree(), program.metadata()
        assert program.size() < len(data)
        return None


def blindly(members, rng):
    return damage.blindly(zipped(members, rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])), rng)


def in_directory(members, rng):
    """Change a version, flag, method, size or offset in the zip's directory, or in the record that ends it."""
    data = bytearray(zipped(members))
    if rng.random() < 0.25:
        start, fields = data.rindex(b"PK\5\6"), [(10, "<H"), (12, "<I"), (16, "<I")]
    else:
        start = data.rindex(f"m/{rng.choice(needed(members))}".encode()) - 46  # the name follows the fields
        fields = [(6, "<H"), (8, "<H"), (10, "<H"), (20, "<I"), (24, "<I"), (28, "<H"), (42, "<I")]
    place, form = rng.choice(fields)
    value = rng.choice([*damage.ODD_NUMBERS, 8, 12, 14])  # with the numbers of deflate, bzip2 and LZMA
    struct.pack_into(form, data, start + place, value % 256 ** struct.calcsize(form))
    return bytes(data)


def needed(members):
    return sorted(name for name in members if name.startswith(("data/", "models/")))


def in_member(members, rng):
    """Drop, empty, swap or damage a member. The zip around it stays sound."""
    name, other = rng.sample(needed(members), 2)
    data = rng.choice([None, b"", members[other], *(damage.blindly(members[name], rng) for _ in range(3))])
    return zipped({key: each for key, each in (members | {name: data}).items() if each is not None})


def in_program(members, rng):
    return zipped(members | {PROGRAM: damage.in_json(members[PROGRAM], rng)})


def in_tables(members, rng):
    name = rng.choice([WEIGHTS, CONSTANTS])
    return zipped(members | {name: damage.in_json(members[name], rng)})


def in_numbers(members, rng):
    """Change a size, stride, offset or type code, or a number within a name or an expression."""
    text = members[name := rng.choice([PROGRAM, PROGRAM, WEIGHTS, CONSTANTS])]
    start, end = rng.choice(list(re.finditer(rb"\d+", text))).span()
    return zipped(members | {name: b"%b%d%b" % (text[:start], rng.choice(damage.ODD_NUMBERS), text[end:])})


def in_inner_json(members, rng):
    """Damage the JSON that the program's JSON holds as text: the call's structure, and gsurg's own names."""
    module = (document := json.loads(members[PROGRAM]))["graph_module"]
    call = module["module_call_graph"][0]["signature"]
    holder, key = rng.choice([(call, "in_spec"), (call, "out_spec"), *[(module["metadata"], "custom")] * 2])
    holder[key] = damage.in_json(holder[key], rng).decode()
    return zipped(members | {PROGRAM: json.dumps(document)})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "how", [blindly, in_directory, in_member, in_program, in_tables, in_numbers, in_inner_json]
)
def test_damage_ends_in_a_program_or_a_message(how, seed, members, tmp_path):
    rng = random.Random(seed)
    for _ in range(FILES_A_SEED):
        refusal(how(members, rng), tmp_path)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_whole_file_loads(compression, members, tmp_path):
    assert refusal(zipped(members, compression), tmp_path) is None


def edited(member, *path, to):
    def change(members):
        holder = document = json.loads(members[member])
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = to(holder[path[-1]]) if callable(to) else to
        return {member: json.dumps(document)}

    return change


def weight(**fields):
    return edited(WEIGHTS, "config", "linear.weight", "tensor_meta", to=lambda meta: meta | fields)


def numbers(*values):
    return [{"as_int": each} for each in values]


def size(text):
    sizes = "graph_module", "graph", "tensor_values", "inputs_0", "sizes"
    return edited(PROGRAM, *sizes, 0, "as_expr", "expr_str", to=text)


def emptied(members):
    return {name: b"" for name in members if name.startswith("data/weights/weight_")}


CAUSES = {
    "an empty weight": (emptied, "needs 48 bytes, and the file has 0"),
    "an empty, huge weight": (
        lambda members: emptied(members) | weight(sizes=numbers(2**28, 3))(members),
        "needs 3,221,225,472 bytes",
    ),
    "an offset past the end": (weight(storage_offset={"as_int": 1}), "needs 52 bytes, and the file has 48"),
    "a negative stride": (weight(strides=numbers(-3, 1)), "has -3 as a size, stride or offset"),
    "one row repeated": (weight(sizes=numbers(2**40, 3), strides=numbers(0, 1)), "graph expects [4, 3]"),
    "a type code": (weight(dtype=99), "dtype is 99, and not a ScalarType"),
    "no constants": (edited(CONSTANTS, "config", to={}), "lacks the weight 'shift'"),
    "a mistyped field": (
        edited(PROGRAM, "graph_module", "graph", "nodes", 1, "target", to=7),
        "graph_module.graph.nodes[1].target is 7, and not text",
    ),
    "a dropped field": (edited(PROGRAM, "graph_module", "signature", to={}), "lacks 'input_specs'"),
    "a dropped node": (
        edited(PROGRAM, "graph_module", "graph", "nodes", to=lambda nodes: nodes[1:]),
        "which is not defined",
    ),
    "a huge power": (size("Pow(Integer(3), Integer(4611686018427387904))"), "too large to work out"),
    "a tower of powers": (size("9**9**9**9"), "too large to work out"),
    "a huge symbol": (
        edited(PROGRAM, "range_constraints", to={f"u{2**62}": {"min_val": 0, "max_val": 1}}),
        "a symbol that no export makes",
    ),
    "half of the examples": (lambda members: {EXAMPLES: members[EXAMPLES][:400]}, "is cut short"),
    "text for examples": (lambda _: {EXAMPLES: b"no pickle"}, "is cut short"),
    "endless nesting": (lambda _: {PROGRAM: b"[" * 100_000}, "is not JSON"),
}


@pytest.mark.parametrize("fault", CAUSES)
def test_the_message_names_the_cause(fault, members, tmp_path):
    change, cause = CAUSES[fault]
    assert cause in refusal(zipped(members | change(members)), tmp_path)


def test_unusual_but_sound_programs_load(tmp_path):
    """Branches, sizes from data, powers of sizes, infinities, and weights that are empty, repeated or views."""

    def forward(m, x):
        y = torch.cond(x.sum() > 0, lambda x: x.clamp(max=float("inf")), lambda x: x * 2, (x,))
        square = (y[:, None] + y).flatten()
        return square[square > 0].sum() + m.empty.sum() + m.repeated.sum() + m.part.sum()

    module = Lambda(forward, empty=noise(0, 3), repeated=noise(1, 3).expand(9, 3), part=noise(4, 4)[1:, ::2])
    torch.export.save(program_of(module, noise(5), axis=0), path := tmp_path / "m.pt2")
    with Scratch() as scratch:
        loaded = load_program(path, scratch).model.module()
    assert torch.equal(loaded(x := noise(7, seed=1)), module(x))
