# The rules behind tests/fuzz/run.

# A thin archive names its members by their paths, so the linker's trace lists the objects that it took.
$(BUILD)/obj/tests/fuzz/%.reached: $(BUILD)/obj/tests/fuzz/%.o $(filter-out $(MAIN_OBJECT),$(OBJECTS))
	@rm -f $@.a && $(AR) qcsT $@.a $(filter-out $<,$^)
	$(LD) -r -t -t $< $@.a -o /dev/null | grep -o '/src/[^()]*\.o' | sed 's|^|$(BUILD)/obj|' > $@

$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.c.o $(FUZZ_OBJECTS)
	$(CXX) $(PROJECT_LDFLAGS) -fsanitize=fuzzer $^ $(LIBRARIES) -o $@

-include $(wildcard $(BUILD)/obj/tests/fuzz/*.d)
