/* The supported families, a row each. docs/models.md shows how to add one. */
#include "model/family.h"

#include "base/memory.h"

static const ConfigKeys BERT_KEYS = {
    .layers = "num_hidden_layers",
    .width = "hidden_size",
    .heads = "num_attention_heads",
    .inner_width = "intermediate_size",
    .activation = "hidden_act",
    .hidden_dropout = "hidden_dropout_prob",
    .attention_dropout = "attention_probs_dropout_prob",
    .type_count = "type_vocab_size",
    .norm_epsilon = "layer_norm_eps",
};

static const ConfigKeys DISTILBERT_KEYS = {
    .layers = "n_layers",
    .width = "dim",
    .heads = "n_heads",
    .inner_width = "hidden_dim",
    .activation = "activation",
    .hidden_dropout = "dropout",
    .attention_dropout = "attention_dropout",
    .head_dropout = "qa_dropout",
    .sinusoidal = "sinusoidal_pos_embds",
    .aliases = {{"num_hidden_layers", "n_layers"},
                {"hidden_size", "dim"},
                {"num_attention_heads", "n_heads"}},
};

static const ModuleNames BERT_MODULES = {
    .layers = "encoder.layer",
    .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},
    .merge = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
};

static const ModuleNames DISTILBERT_MODULES = {
    .layers = "transformer.layer",
    .qkv = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
    .merge = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .up = "ffn.lin1",
    .down = "ffn.lin2",
    .output_norm = "output_layer_norm",
};

const Family FAMILIES[] = {
    {.model_type = "bert",
     .name = "BERT",
     .class_name = "Bert",
     .prefix = "bert.",
     .keys = &BERT_KEYS,
     .modules = &BERT_MODULES,
     .default_sizes = {12, 768, 12, 3072, 30522, 512}},
    {.model_type = "distilbert",
     .name = "DistilBERT",
     .class_name = "DistilBert",
     .prefix = "distilbert.",
     .keys = &DISTILBERT_KEYS,
     .modules = &DISTILBERT_MODULES,
     .default_sizes = {6, 768, 12, 3072, 30522, 512},
     .keeps_attention_output = true},
    {.model_type = "roberta",
     .name = "RoBERTa",
     .class_name = "Roberta",
     .prefix = "roberta.",
     .keys = &BERT_KEYS,
     .modules = &BERT_MODULES,
     .default_sizes = {12, 768, 12, 3072, 50265, 512},
     .default_padding_id = 1,
     .positions_follow_padding_id = true},
    {.model_type = "xlm-roberta",
     .name = "XLM-R",
     .class_name = "XLMRoberta",
     .prefix = "roberta.",
     .keys = &BERT_KEYS,
     .modules = &BERT_MODULES,
     .default_sizes = {12, 768, 12, 3072, 30522, 512},
     .default_padding_id = 1,
     .positions_follow_padding_id = true},
    {.model_type = "camembert",
     .name = "CamemBERT",
     .class_name = "Camembert",
     .prefix = "roberta.",
     .keys = &BERT_KEYS,
     .modules = &BERT_MODULES,
     .default_sizes = {12, 768, 12, 3072, 30522, 512},
     .default_padding_id = 1,
     .positions_follow_padding_id = true},
    {.model_type = "electra",
     .name = "ELECTRA",
     .class_name = "Electra",
     .prefix = "electra.",
     .keys = &BERT_KEYS,
     .modules = &BERT_MODULES,
     .default_sizes = {12, 256, 4, 1024, 30522, 512},
     .default_embedding_width = 128},
};

const size_t FAMILY_COUNT = COUNT_OF(FAMILIES);

int family_part_count(TensorKind kind) {
    return kind == TENSOR_QKV_WEIGHT || kind == TENSOR_QKV_BIAS ? 3 : 1;
}

char *family_tensor_name(const Family *family, const char *prefix, TensorKind kind, int layer, int part,
                         bool old_norm_names) {
    const ModuleNames *modules = family->modules;
    const char *gain = old_norm_names ? "gamma" : "weight", *shift = old_norm_names ? "beta" : "bias";
    const char *const names[TENSOR_KIND_COUNT][2] = {
        [TENSOR_DOWN_WEIGHT] = {modules->down, "weight"},
        [TENSOR_DOWN_BIAS] = {modules->down, "bias"},
        [TENSOR_UP_WEIGHT] = {modules->up, "weight"},
        [TENSOR_UP_BIAS] = {modules->up, "bias"},
        [TENSOR_MERGE_WEIGHT] = {modules->merge, "weight"},
        [TENSOR_MERGE_BIAS] = {modules->merge, "bias"},
        [TENSOR_QKV_WEIGHT] = {modules->qkv[part], "weight"},
        [TENSOR_QKV_BIAS] = {modules->qkv[part], "bias"},
        [TENSOR_OUTPUT_GAIN] = {modules->output_norm, gain},
        [TENSOR_OUTPUT_SHIFT] = {modules->output_norm, shift},
        [TENSOR_ATTENTION_GAIN] = {modules->attention_norm, gain},
        [TENSOR_ATTENTION_SHIFT] = {modules->attention_norm, shift},
        [TENSOR_PROJECTION_WEIGHT] = {"embeddings_project", "weight"},
        [TENSOR_PROJECTION_BIAS] = {"embeddings_project", "bias"},
        [TENSOR_EMBEDDING_GAIN] = {"embeddings.LayerNorm", gain},
        [TENSOR_EMBEDDING_SHIFT] = {"embeddings.LayerNorm", shift},
        [TENSOR_POSITIONS] = {"embeddings.position_embeddings", "weight"},
        [TENSOR_TYPES] = {"embeddings.token_type_embeddings", "weight"},
        [TENSOR_WORDS] = {"embeddings.word_embeddings", "weight"},
        [TENSOR_SPAN_WEIGHT] = {"qa_outputs", "weight"},
        [TENSOR_SPAN_BIAS] = {"qa_outputs", "bias"},
    };
    const char *module = names[kind][0], *member = names[kind][1];
    if (kind < LAYER_TENSOR_COUNT)
        return format_text("%s%s.%d.%s.%s", prefix, modules->layers, layer, module, member);
    bool in_head = kind == TENSOR_SPAN_WEIGHT || kind == TENSOR_SPAN_BIAS;
    return format_text("%s%s.%s", in_head ? "" : prefix, module, member);
}
