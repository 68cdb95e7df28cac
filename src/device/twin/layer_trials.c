/* The model's layers, forward and then backward. */
#include "device/twin/tensors.h"

static Dropout dropout_of(const Side *side) {
    return dropout_at(7, has(side, DROPOUT) ? 0.25 : 0);
}

static float *bias_gradient_of(Side *side, const char *name, int width) {
    return parameter_gradient_of(side, name, 1, width, side->batch.tokens);
}

/* An epsilon this large shows in the result. */
static Norm norm_of(Side *side, int width) {
    Norm norm = {.epsilon = 0.25f};
    norm.gain = floats_of(side, "gain", 1, width, 1, 0.3f);
    norm.shift = floats_of(side, "shift", 1, width, 0, 0.5f);
    norm.statistics = side_tensor(side, (TensorSpec){"statistics", .width = 2, .padding = PADDING_UNUSED});
    norm.d_gain = bias_gradient_of(side, "d_gain", width);
    norm.d_shift = bias_gradient_of(side, "d_shift", width);
    return norm;
}

void try_embed(Side *side) {
    int width = side->shape->width;
    EmbedOp op = {.width = width,
                  .position_offset = side->shape->other == 1 ? 2 : 0,
                  .type_count = side->shape->other,
                  .dropout = dropout_of(side),
                  .accumulate = has(side, ACCUMULATE)};
    op.position_count = op.position_offset + side->batch.longest + (has(side, UNPADDED) ? 0 : 3);
    op.words = floats_of(side, "words", TWIN_VOCABULARY, width, 0.5f, 0.7f);
    op.positions = floats_of(side, "positions", op.position_count, width, 0, 0.5f);
    if (op.type_count) {
        op.types = floats_of(side, "types", op.type_count, width, 0, 0.5f);
        op.d_types = parameter_gradient_of(side, "d_types", op.type_count, width, side->batch.tokens);
    }
    op.norm = norm_of(side, width);
    op.sum = output_of(side, "sum", width);
    op.output = output_of(side, "output", width);
    op.d_output = gradient_of(side, "d_output", width);
    op.d_words = floats_of(side, "d_words", TWIN_VOCABULARY, width, 0, 1);
    op.d_positions =
        parameter_gradient_of(side, "d_positions", op.position_count, width, side->batch.windows);
    if (!side_ready(side))
        return;
    side->backend->embed(side->device, &side->batch, &op);
    OBSERVE(side, "forward", op.sum, op.output, op.norm.statistics);
    side_ignore(side, op.d_output);
    side->backend->embed_backward(side->device, &side->batch, &op);
    OBSERVE(side, "backward", op.d_words, op.d_positions, op.d_types, op.norm.d_gain, op.norm.d_shift);
}

static void *product_of(Side *side, const char *name, int width, Fill fill) {
    TensorSpec spec = activation(name, width, fill, 1);
    spec.padding = PADDING_FINITE;
    return side_tensor(side, spec);
}

void try_linear(Side *side) {
    LinearOp op = {.inputs = side->shape->width,
                   .outputs = side->shape->other,
                   .adds_to_d_input = has(side, ADDS),
                   .accumulate = has(side, ACCUMULATE)};
    op.input = gradient_of(side, "input", op.inputs);
    op.weight = side_tensor(side, (TensorSpec){"weight", op.outputs, op.inputs, .fill = FILL_RANDOM,
                                               .deviation = 1 / sqrtf((float)op.inputs), .elements = true});
    if (!has(side, BARE)) {
        op.bias = floats_of(side, "bias", 1, op.outputs, 0, 1);
        op.d_bias = bias_gradient_of(side, "d_bias", op.outputs);
    }
    op.output = product_of(side, "output", op.outputs, FILL_POISON);
    op.d_output = gradient_of(side, "d_output", op.outputs);
    op.d_input =
        product_of(side, "d_input", op.inputs, op.adds_to_d_input ? FILL_RANDOM_TOKENS : FILL_POISON);
    op.d_weight = parameter_gradient_of(side, "d_weight", op.outputs, op.inputs, side->batch.tokens);
    if (!side_ready(side))
        return;
    side->backend->linear(side->device, &side->batch, &op);
    OBSERVE(side, "forward", op.output);
    side->backend->linear_backward(side->device, &side->batch, &op);
    OBSERVE(side, "backward", op.d_input, op.d_weight, op.d_bias);
}

void try_activate(Side *side) {
    ActivateOp op = {
        .width = side->shape->width, .activation = ACTIVATION_GELU, .accumulate = has(side, ACCUMULATE)};
    if (has(side, GELU_TANH | RELU))
        op.activation = has(side, RELU) ? ACTIVATION_RELU : ACTIVATION_GELU_TANH;
    void *input = input_of(side, "input", op.width, side->shape->other ? (float)side->shape->other : 1.5f);
    op.input = input;
    op.bias = floats_of(side, "bias", 1, op.width, -0.5f, 0.7f);
    op.output = has(side, IN_PLACE) ? input : output_of(side, "output", op.width);
    op.d_values = gradient_of(side, "d_values", op.width);
    op.d_bias = bias_gradient_of(side, "d_bias", op.width);
    if (!side_ready(side))
        return;
    side->backend->activate(side->device, &side->batch, &op);
    OBSERVE(side, "forward", op.output);
    if (has(side, IN_PLACE))
        return;
    side->backend->activate_backward(side->device, &side->batch, &op);
    OBSERVE(side, "backward", op.d_values, op.d_bias);
}

static void try_some_attention(Side *side, bool plain) {
    AttentionOp op = {side->shape->heads, side->shape->width, plain, .dropout = dropout_of(side)};
    int width = op.heads * op.head_size;
    TensorSpec d_qkv = activation("d_qkv", 3 * width, FILL_POISON, 0);
    d_qkv.parts = 3;
    op.qkv = qkv_of(side, "qkv", width);
    op.output = output_of(side, "output", width);
    op.log_sums = side_tensor(side, (TensorSpec){"log_sums", .width = op.heads, .opaque = true});
    op.d_output = gradient_of(side, "d_output", width);
    op.d_qkv = side_tensor(side, d_qkv);
    if (!side_ready(side))
        return;
    side->backend->attention(side->device, &side->batch, &op);
    OBSERVE(side, "forward", op.output);
    side->backend->attention_backward(side->device, &side->batch, &op);
    OBSERVE(side, "backward", op.d_qkv);
}

void try_attention(Side *side) {
    try_some_attention(side, false);
}

void try_plain_attention(Side *side) {
    try_some_attention(side, true);
}

void try_residual_norm(Side *side) {
    int width = side->shape->width;
    ResidualNormOp op = {.width = width, .dropout = dropout_of(side), .accumulate = has(side, ACCUMULATE)};
    op.sum = input_of(side, "sum", width, 0.7f);
    op.bias = floats_of(side, "bias", 1, width, 0.5f, 0.5f);
    void *residual = gradient_of(side, "residual", width);
    op.residual = residual;
    op.norm = norm_of(side, width);
    op.output = has(side, IN_PLACE) ? residual : output_of(side, "output", width);
    op.d_values = gradient_of(side, "d_values", width);
    op.d_branch = output_of(side, "d_branch", width);
    op.d_bias = bias_gradient_of(side, "d_bias", width);
    if (!side_ready(side))
        return;
    side->backend->residual_norm(side->device, &side->batch, &op);
    OBSERVE(side, "forward", op.sum, op.output, op.norm.statistics);
    if (has(side, IN_PLACE))
        return;
    side->backend->residual_norm_backward(side->device, &side->batch, &op);
    OBSERVE(side, "backward", op.d_values, op.d_branch, op.d_bias, op.norm.d_gain, op.norm.d_shift);
}

void try_span_head(Side *side) {
    SpanHeadOp op = {
        .width = side->shape->width, .dropout = dropout_of(side), .accumulate = has(side, ACCUMULATE)};
    op.input = gradient_of(side, "input", op.width);
    op.weight = floats_of(side, "weight", 2, op.width, 0, 1 / sqrtf((float)op.width));
    op.bias = floats_of(side, "bias", 1, 2, 1, 0.3f);
    op.logits = logits_of(side, "logits", FILL_POISON, 0);
    op.d_logits = logits_of(side, "d_logits", FILL_RANDOM_TOKENS, 1);
    op.d_input = output_of(side, "d_input", op.width);
    op.d_weight = parameter_gradient_of(side, "d_weight", 2, op.width, side->batch.tokens);
    op.d_bias = bias_gradient_of(side, "d_bias", 2);
    if (!side_ready(side))
        return;
    side->backend->span_head(side->device, &side->batch, &op);
    OBSERVE(side, "forward", op.logits);
    side->backend->span_head_backward(side->device, &side->batch, &op);
    OBSERVE(side, "backward", op.d_input, op.d_weight, op.d_bias);
}
