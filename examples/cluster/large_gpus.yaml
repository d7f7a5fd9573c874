# Eight machines of eight 80 GB GPUs, for planning large_llama.yaml. The figures are round ones for bf16.

network: {latency: 10us, rate: 400GB/s} # of each machine: a 400 Gbit/s adapter for each GPU
machines:
  - count: 8
    devices:
      - kind: cuda
        count: 8
        memory: 80GB
        flops: 400T
        bandwidth: 3TB/s
        overhead: 5us
        link: {latency: 5us, rate: 450GB/s}
