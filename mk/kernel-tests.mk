# The program that compares each kernel with its CPU twin. It lies beside the emulated backend, and loads it.

COMPARE_OBJECT := $(BUILD)/obj/tests/cuda/compare_kernels.c.o

ifeq ($(EMU_MISSING),)
emu-checks: $(BUILD)/emu/compare_kernels
endif

$(BUILD)/emu/compare_kernels: $(COMPARE_OBJECT) $(ARCHIVE) | emu-library
	@mkdir -p $(@D)
	$(CC) $(PROJECT_LDFLAGS) $^ $(LIBRARIES) -o $@

-include $(COMPARE_OBJECT:.o=.d)
