#include "formats/gguf/export.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/scalar.h"
#include "formats/gguf/vocabulary.h"
#include "graph/ops/ops.h"

enum { MOSTLY_F16 = 1 };
static const float LARGEST_F16 = 65504;

typedef struct {
    const char *model_type, *name;
    const Op *activation;
    const char *biases; /* the modules that may have one; NULL: all */
    bool interleaves;   /* it rotates neighbouring features, where Hugging Face rotates a head's halves */
} Architecture;

static const Architecture architectures[] = {
    {"llama", "llama", &op_silu, .interleaves = true},
    {"mistral", "llama", &op_silu, .interleaves = true},
    {"qwen2", "qwen2", &op_silu, "attn_q attn_k attn_v"},
    {"qwen3", "qwen3", &op_silu, ""},
    {"gpt2", "gpt2", &op_gelu},
};

/* The last parts of a module's name, without any layer's number, and what llama.cpp calls it. */
static const struct {
    const char *theirs, *name;
} modules[] = {
    {"model.embed_tokens", "token_embd"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    /* GPT-2 */
    {"transformer.wte", "token_embd"},
    {"transformer.wpe", "position_embd"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
    {"transformer.ln_f", "output_norm"},
};

typedef struct {
    const MergedTensor *source;
    const char *name, *module;
    Shape shape;
    ElementType type;
    bool is_transposed, is_interleaved;
} GgufTensor;

typedef struct {
    Arena arena;
    const MergedModel *model;
    const Architecture *architecture;
    VEC(GgufTensor) tensors;
    int64_t layers, head_dim;
    float *rope_factors; /* [head_dim / 2], or NULL */
    GgufHeader header;
    const Notes *notes;
    Error *error;
} Export;

static const Node *first_node(const Export *export, const Op *op)
{
    vec_each (const Node, node, export->model->net->block.nodes)
        if (node->op == op)
            return node;
    return NULL;
}

/* Of a weight that all architectures have. */
static Shape shape_of_module(const Export *export, const char *module)
{
    const GgufTensor *tensor = export->tensors.items;
    while (strcmp(tensor->module, module) != 0 || tensor->shape.rank != 2)
        tensor++;
    return tensor->shape;
}

static bool refuse(const Export *export, const char *what)
{
    return fail(
        export->error, STATUS_USAGE,
        "llama.cpp's architecture '%s' cannot have %s, so the model would answer differently there; use "
        "--format huggingface",
        export->architecture->name, what);
}

/* From "model.layers.3.mlp.up_proj.weight" to "blk.3.ffn_up.weight". */
static bool add_tensor(Export *export, const MergedTensor *source)
{
    const char *theirs = source->name, *leaf = strrchr(theirs, '.'), *layer = "";
    for (const char *dot = strchr(theirs, '.'); dot && !*layer; dot = strchr(dot + 1, '.')) {
        char *end;
        long long number = strtoll(dot + 1, &end, 10);
        if (end == dot + 1 || *end != '.')
            continue;
        layer = arena_printf(&export->arena, "blk.%lld.", number);
        theirs = end + 1;
        export->layers = max_i64(export->layers, number + 1);
    }
    GgufTensor tensor = {source, .shape = source->shape};
    for (int k = 0; leaf && k < COUNT_OF(modules); k++)
        if (!strcmp(arena_printf(&export->arena, "%s%s", modules[k].theirs, leaf), theirs))
            tensor.module = modules[k].name;
    const Architecture *architecture = export->architecture;
    if (!tensor.module ||
        (!strcmp(leaf, ".bias") && architecture->biases && !strstr(architecture->biases, tensor.module)))
        return refuse(export, source->name);
    const Net *net = export->model->net;
    const Node *owner = &net->block.nodes.items[net->state.items[source->state].layer];
    tensor.name = arena_printf(&export->arena, "%s%s%s", layer, tensor.module, leaf);
    tensor.type = tensor.shape.rank == 2 && strcmp(tensor.module, "position_embd") != 0 ? TYPE_F16 : TYPE_F32;
    tensor.is_transposed =
        tensor.shape.rank == 2 && owner->op == &op_linear && node_flag(owner, "transposed");
    tensor.is_interleaved =
        architecture->interleaves && (!strcmp(tensor.module, "attn_q") || !strcmp(tensor.module, "attn_k"));
    if (tensor.is_transposed)
        tensor.shape = SHAPE(source->shape.dims[1], source->shape.dims[0]);
    vec_push(&export->arena, &export->tensors, tensor);
    return true;
}

static void put_size(Export *export, const char *key, int64_t size)
{
    gguf_put_count(&export->header, label_printf("%s.%s", export->architecture->name, key).text, size);
}

static void put_number(Export *export, const char *key, double number)
{
    gguf_put_float(&export->header, label_printf("%s.%s", export->architecture->name, key).text, number);
}

/* llama.cpp takes any scaling as a divisor for each frequency. */
static bool put_rope(Export *export, const Node *rope)
{
    put_size(export, "rope.dimension_count", export->head_dim);
    put_number(export, "rope.freq_base", node_number(rope, "theta"));
    if (node_number(rope, "factor") == 1)
        return true;
    if (strcmp(export->architecture->name, "llama") != 0)
        return refuse(export, "scaled rotary positions");
    export->rope_factors = arena_new(&export->arena, float, export->head_dim / 2);
    double factor = node_number(rope, "factor"), length = node_number(rope, "original_length");
    double low = node_number(rope, "low_freq_factor"), high = node_number(rope, "high_freq_factor");
    for (int64_t k = 0; k < export->head_dim / 2; k++) {
        double turns =
            length / (2 * M_PI) / pow(node_number(rope, "theta"), 2 * (double)k / (double)export->head_dim);
        double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
        export->rope_factors[k] = (float)(1 / (kept + (1 - kept) / factor));
    }
    gguf_put_tensor(&export->header, "rope_freqs.weight", SHAPE(export->head_dim / 2), TYPE_F32);
    return true;
}

static bool put_architecture(Export *export, int64_t max_positions)
{
    const Node *activation = first_node(export, export->architecture->activation);
    if (!activation || (activation->op == &op_gelu && !node_int(activation, "approximate")))
        return refuse(export, "this activation function");
    const Node *attention = first_node(export, &op_attention), *rope = first_node(export, &op_rope);
    const Node *rms_norm = first_node(export, &op_rms_norm);
    int64_t heads = node_int(attention, "num_heads");
    export->head_dim = shape_of_module(export, "attn_output").dims[1] / heads;
    put_size(export, "context_length", max_positions);
    put_size(export, "block_count", export->layers);
    put_size(export, "vocab_size", shape_of_module(export, "token_embd").dims[0]);
    put_size(export, "embedding_length", shape_of_module(export, "token_embd").dims[1]);
    put_size(export, "feed_forward_length", shape_of_module(export, "ffn_up").dims[0]);
    put_size(export, "attention.head_count", heads);
    put_size(export, "attention.head_count_kv",
             node_setting(attention, "num_kv_heads").count ? node_int(attention, "num_kv_heads") : heads);
    put_size(export, "attention.key_length", export->head_dim);
    put_size(export, "attention.value_length", export->head_dim);
    put_number(export, rms_norm ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon",
               node_number(rms_norm ? rms_norm : first_node(export, &op_layer_norm), "eps"));
    return !rope || put_rope(export, rope);
}

static bool make_header(Export *export, const char *name, const Family *family, const Processor *processor)
{
    for (int k = 0; k < COUNT_OF(architectures); k++)
        if (!strcmp(architectures[k].model_type, family->model_type))
            export->architecture = &architectures[k];
    if (!export->architecture || !processor)
        return fail(
            export->error, STATUS_USAGE,
            "--format gguf is for language models that read text, but this is a %s model; use --format "
            "huggingface",
            family->model_type);
    vec_each (const MergedTensor, source, export->model->tensors)
        if (!add_tensor(export, source))
            return false;
    gguf_put_string(&export->header, "general.architecture", export->architecture->name);
    gguf_put_string(&export->header, "general.name", name);
    gguf_put_count(&export->header, "general.file_type", MOSTLY_F16);
    if (!put_architecture(export, family->max_positions))
        return false;
    vec_each (const GgufTensor, tensor, export->tensors)
        gguf_put_tensor(&export->header, tensor->name, tensor->shape, tensor->type);
    return gguf_put_vocabulary(&export->header, processor, shape_of_module(export, "token_embd").dims[0],
                               export->notes, export->error);
}

/* In each head, rows i and i + head_dim / 2 become rows 2i and 2i + 1. */
static void interleave(const float *from, Shape shape, int64_t head_dim, float *to)
{
    int64_t width = shape_elements(shape) / shape.dims[0];
    for (int64_t row = 0; row < shape.dims[0]; row++) {
        int64_t place = row % head_dim, source = row - place + place / 2 + place % 2 * (head_dim / 2);
        memcpy(to + row * width, from + source * width, (size_t)width * sizeof *to);
    }
}

static bool write_tensor(const Export *export, const GgufTensor *tensor, AtomicFile *file)
{
    int64_t count = shape_elements(tensor->shape);
    float *values = allocate((size_t)count, sizeof *values);
    merged_fill(export->model, tensor->source, values);
    if (tensor->is_transposed || tensor->is_interleaved) {
        float *moved = allocate((size_t)count, sizeof *moved);
        if (tensor->is_transposed)
            floats_transpose(values, tensor->shape.dims[1], tensor->shape.dims[0], moved);
        else
            interleave(values, tensor->shape, export->head_dim, moved);
        free(values);
        values = moved;
    }
    bool fits = true;
    for (int64_t k = 0; tensor->type == TYPE_F16 && k < count; k++) { /* in place */
        fits &= fabsf(values[k]) <= LARGEST_F16;
        memcpy((uint8_t *)values + 2 * k, &(uint16_t){f16_from_float(values[k])}, 2);
    }
    bool ok = fits ? gguf_write_tensor(file, values, (size_t)count * type_size(tensor->type), export->error)
                   : fail(export->error, STATUS_USAGE,
                          "'%s' has values that float16 cannot hold; use --format huggingface",
                          tensor->source->name);
    free(values);
    return ok;
}

static bool write_file(const Export *export, const char *path)
{
    AtomicFile *file = atomic_open(path, export->error);
    if (!file)
        return false;
    bool ok = gguf_write_header(file, &export->header, export->error);
    if (ok && export->rope_factors)
        ok = gguf_write_tensor(file, export->rope_factors, (size_t) export->head_dim / 2 * sizeof(float),
                               export->error);
    vec_each (const GgufTensor, tensor, export->tensors)
        ok = ok && write_tensor(export, tensor, file);
    if (ok && weights_check_unchanged(export->model->weights, export->error))
        return atomic_commit(file, export->error);
    atomic_abandon(file);
    return false;
}

bool gguf_export(const char *name, const Family *family, const MergedModel *model, const Processor *processor,
                 const char *path, const Notes *notes, Error *error)
{
    Export export = {.model = model, .notes = notes, .error = error};
    bool ok = make_header(&export, name, family, processor) && write_file(&export, path);
    gguf_header_free(&export.header);
    arena_free(&export.arena);
    return ok;
}
