"""What programs rely on only grows. The text files beside this one record it.

In a record, each line that is not indented names something, and the words below it are its parts.
With SIDEWARP_RECORD_INTERFACE=1 these tests add what is new. Nothing may ever be taken out.
"""

import dataclasses
import importlib
import inspect
import itertools
import os
import re
import subprocess
import textwrap
from collections import defaultdict
from pathlib import Path

import pytest
import sidewarp
from google.protobuf import descriptor_pb2
from sidewarp.v1 import lane_pb2, service_pb2
from support.calls import put_random_tables
from support.cpp_headers import public_declarations
from support.server import BIN_DIR

Field = descriptor_pb2.FieldDescriptorProto


def read_record(path):
    blocks = re.findall(r"^(\S.*)\n((?:  .*\n)*)", path.read_text(), re.MULTILINE)
    return {name: parts.split() for name, parts in blocks}


def write_record(path, interface):
    wrapper = textwrap.TextWrapper(100, "  ", "  ", break_long_words=False, break_on_hyphens=False)
    blocks = ([name, *wrapper.wrap(" ".join(parts))] for name, parts in sorted(interface.items()))
    path.write_text("".join(f"{line}\n" for block in blocks for line in block))


def facts(interface):
    return {*interface, *(f"{name} {part}" for name in interface for part in interface[name])}


def assert_only_grown(record, interface):
    path = Path(__file__).with_name(record)
    gone = sorted(facts(read_record(path)) - facts(interface))
    assert not gone, f"programs rely on these, which are gone or changed: {gone}"
    if os.environ.get("SIDEWARP_RECORD_INTERFACE"):
        write_record(path, interface)
    new = sorted(facts(interface) - facts(read_record(path)))
    assert not new, f"run this test with SIDEWARP_RECORD_INTERFACE=1 to record {new}"


def with_imports(file):
    return {file}.union(*map(with_imports, file.dependencies))


def short(type_name):
    return type_name.removeprefix(".sidewarp.v1.")


def describe_field(message, field):
    kind = short(field.type_name) or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
    if field.label == Field.LABEL_REPEATED:
        kind += "[]"
    elif field.proto3_optional:
        kind += "?"
    elif field.HasField("oneof_index"):
        kind += f"|{message.oneof_decl[field.oneof_index].name}"
    return f"{field.name}={field.number}:{kind}"


def describe_rpc(rpc):
    def side(type_name, streams):
        return short(type_name) + "..." * streams

    request = side(rpc.input_type, rpc.client_streaming)
    return f"{rpc.name}({request}):{side(rpc.output_type, rpc.server_streaming)}"


def types_in(scope, messages, enums):
    for enum in enums:
        yield f"{scope}.{enum.name}", [f"{value.name}={value.number}" for value in enum.value]
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name, [describe_field(message, field) for field in message.field]
        yield from types_in(name, message.nested_type, message.enum_type)


def test_rpcs_messages_and_field_numbers():
    interface = {}
    for loaded in with_imports(service_pb2.DESCRIPTOR) | with_imports(lane_pb2.DESCRIPTOR):
        file = descriptor_pb2.FileDescriptorProto.FromString(loaded.serialized_pb)
        interface.update(types_in(file.package, file.message_type, file.enum_type))
        for service in file.service:
            interface[f"{file.package}.{service.name}"] = list(map(describe_rpc, service.method))
    assert_only_grown("protocol.txt", interface)


def commands_under(program, *words):
    usage = subprocess.check_output([BIN_DIR / program, *words, "--help"], text=True)
    names = re.findall(r"^ {2,16}((?:-[\w-]+,? *)+)", usage, re.MULTILINE)
    yield " ".join([program, *words]), re.findall(r"-[\w-]+", " ".join(names))
    for command in re.findall(r"^  (\w+)", usage.partition("SUBCOMMANDS:")[2], re.MULTILINE):
        yield from commands_under(program, *words, command)


def test_commands_and_flags():
    commands = [*commands_under("sidewarp-server"), *commands_under("sidewarp")]
    assert_only_grown("flags.txt", dict(commands))


def test_metrics_and_their_labels(start_server):
    server = start_server()
    with server.connect() as sw:
        put_random_tables(sw, "m")
        sw.lookup("m", ["t0"], ids=[1], lengths=[1])
    metrics = server.metrics()
    labels = defaultdict(set)
    for name, present, _ in metrics.samples:
        labels[name].update(present)
    interface = {
        f"{name} {kind}": sorted(labels[f"{name}_count" if kind == "histogram" else name])
        for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", metrics.text, re.MULTILINE)
    }
    assert_only_grown("metrics.txt", interface)


def test_cpp_calls_and_types():
    assert_only_grown("cpp.txt", public_declarations())


def parameters_of(function):
    """Each with its position, unless it takes a keyword only, and with its default."""
    parameters = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and each.kind is not each.VAR_KEYWORD
    ]
    return [
        ("" if each.kind is each.KEYWORD_ONLY else f"{position}:")
        + each.name
        + ("" if each.default is each.empty else f"={each.default!r}".replace(" ", ""))
        for position, each in enumerate(parameters)
    ]


def calls_under(name, value):
    if value is sidewarp.KeptIds:  # Programs only hand it back.
        yield name, []
    elif inspect.isfunction(value) or dataclasses.is_dataclass(value):
        yield name, parameters_of(value)
    elif inspect.isclass(value) and not issubclass(value, Exception):
        for member in dir(value):
            if not member.startswith("_"):
                yield from calls_under(f"{name}.{member}", getattr(value, member))
    else:
        yield name, []


def test_python_calls_and_their_parameters():
    public = {name: getattr(sidewarp, name) for name in sidewarp.__all__}
    for name in ("connect", "Client", "KvCache"):
        public[f"aio.{name}"] = getattr(sidewarp.aio, name)
    interface = dict(call for name, value in public.items() for call in calls_under(name, value))
    assert_only_grown("python.txt", interface)


def own_calls_under(name, value):
    """Without what a class inherits, which changes with the library that it extends."""
    if not inspect.isclass(value):
        yield from calls_under(name, value)
        return
    yield name, parameters_of(value.__init__)
    for member, own in vars(value).items():
        if not member.startswith("_"):
            yield from calls_under(f"{name}.{member}", own)


@pytest.mark.parametrize("library", ["torch", "transformers"])
def test_python_calls_for_other_libraries(library):
    pytest.importorskip(library)
    module = importlib.import_module(f"sidewarp.{library}")
    calls = (own_calls_under(name, getattr(module, name)) for name in module.__all__)
    assert_only_grown(f"python_{library}.txt", dict(itertools.chain(*calls)))
