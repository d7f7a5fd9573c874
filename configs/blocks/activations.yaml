# Activations that pretrained models ask for by name, and that are no ops of their own.

blocks:
  gelu_tanh: # transformers' gelu_new and gelu_pytorch_tanh
    net:
      - {op: gelu, approximate: tanh}

  quick_gelu:
    net:
      - {op: formula, value: x * sigmoid(1.702 * x)}

  relu2:
    net:
      - {op: formula, value: relu(x) ** 2}
