inputs:
  x: {columns: [a, b], standardize: true, missing: mean}
  y: {classes: [no, yes], missing: drop}
data: {train: {csv: t.csv, delimiter: ";"}, eval: {csv: "~/e.csv"}}
net: [{op: linear, name: l, in: x, out_features: 2}, {op: cross_entropy, in: [l, y]}]
train: {batch_size: 2, steps: 3}
