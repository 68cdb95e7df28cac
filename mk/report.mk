# The assembler embeds the page's style, so the compiler's list of dependencies misses it.
$(BUILD)/obj/src/report/page.c.o: src/report/page.css
