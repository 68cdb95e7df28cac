#include "device/cpu/kernels/kernels.h"

void ON_PATH(cpu_install_kernels)(Backend *table) {
    install_activate(table);
    install_adamw(table);
    install_attention(table);
    install_cosine_loss(table);
    install_linear(table);
    install_norms(table);
    install_relation_loss(table);
    install_span_head(table);
}
