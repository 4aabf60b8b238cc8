"""Builds small ONNX files from the format's own text syntax."""

import onnx
import onnx.parser


def parse(body, signature="(float[2,3] x) => (float[?,?] y)", opset=18, initializers="", functions=""):
    """The graph may call functions of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    stored = f"<{initializers}>" if initializers else ""
    return onnx.parser.parse_model(f"{header} main {signature} {stored} {{ {body} }} {functions}")


def build(*arguments, **options):
    return parse(*arguments, **options).SerializeToString()


def function(declaration, body):
    return f'<domain: "local", opset_import: ["" : 18, "local" : 1]> {declaration} {{ {body} }}'


def ints(name, *values):
    return f"{name} = Constant <value = int64[{len(values)}] {{{', '.join(map(str, values))}}}> () "
