"""Reads the pad operators of ONNX files. Only `process` may be imported without the extra padserve[onnx]."""
