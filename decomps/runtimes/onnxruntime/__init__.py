"""ONNX Runtime on the CPU, through `torch.onnx.export`."""
