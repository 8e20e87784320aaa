"""Seeded damage to files, both blind and aimed at their structure."""

import copy
import json

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**63,
    1e308,
    "",
    "x",
    "../../outside",
    "/absolute",
    [],
    {},
    [[]],
    {"a": 1},
    [-1, 2**40],
]
ODD_NUMBERS = [-(2**63), -7, -1, 0, 1, 2, 3, 17, 2**31, 2**62]
OPERATORS = [
    "Add",
    "Conv",
    "Gather",
    "If",
    "Loop",
    "Mystery",
    "Reshape",
    "ReduceMean",
    "Resize",
    "Slice",
    "Split",
    "Tile",
]


def blindly(data, rng):
    data, place = bytearray(data), rng.randrange(len(data))
    match rng.randrange(5):
        case 0:
            del data[place:]
        case 1:
            for _ in range(rng.randint(1, 4)):
                data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        case 2:
            data[place : place + 16] = bytes(16)
        case 3:
            data[place:place] = rng.randbytes(rng.randint(1, 9))
        case 4:
            del data[place : place + rng.randint(1, 9)]
    return bytes(data)


def in_json(text, rng):
    """One entry is dropped, or gets a value of another kind. Long lists count as one place."""
    document = json.loads(text)

    def places(node):
        keys = (
            list(node)
            if isinstance(node, dict)
            else range(min(len(node), 3))
            if isinstance(node, list)
            else ()
        )
        for key in keys:
            yield node, key
            yield from places(node[key])

    node, key = rng.choice(list(places(document)))
    if rng.random() < 0.25:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)
    return json.dumps(document).encode()


def in_model(model, rng):
    """Still a protobuf, but no longer the model that it was."""
    model = copy.deepcopy(model)
    graph = model.graph
    node, tensor = rng.choice(graph.node), rng.choice(graph.initializer)
    port = rng.choice([*graph.input, *graph.output])
    names = ["", "nowhere", *(name for each in graph.node for name in each.output)]
    match rng.randrange(13):
        case 0:
            node.op_type = rng.choice(OPERATORS)
        case 1 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(names)
        case 2:
            node.output[0] = rng.choice(names)
        case 3:
            del rng.choice([node.input, node.output, node.attribute])[:]
        case 4:
            graph.node.remove(node)
        case 5:
            tensor.dims[:] = [rng.choice(ODD_NUMBERS) for _ in range(rng.randrange(4))]
        case 6:
            tensor.data_type = rng.choice([0, 1, 7, 8, 9, 10, 14, 16, 22, 99])
        case 7:
            port.type.tensor_type.shape.dim.add().dim_value = rng.choice(ODD_NUMBERS)
        case 8:
            port.type.tensor_type.elem_type = rng.choice([0, 7, 8, 9, 14, 99])
        case 9:
            model.opset_import[0].version = rng.choice(ODD_NUMBERS)
        case 10:
            port.ClearField(rng.choice(["name", "type"]))
        case _:
            attribute = rng.choice([each for node in graph.node for each in node.attribute])
            if rng.random() < 0.25:
                attribute.type = rng.randrange(15)
            attribute.i = rng.choice(ODD_NUMBERS) if attribute.HasField("i") else attribute.i
            attribute.ints[:] = [rng.choice(ODD_NUMBERS) for _ in attribute.ints]
    return model.SerializeToString()
