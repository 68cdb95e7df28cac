/* Everything that describes the command line, made from its tables. Each returns an stb_ds text. */
#pragma once

#include "cli/command_table.h"

/* For a terminal; with no command, the list of commands and the default one's flags. */
char *help_text(const Command *command);

char *help_man_page(void);
char *help_bash_completion(void);
char *help_markdown(void); /* the tables of docs/settings.md and docs/migrating.md */

/* What follows the flag, such as "N" or "cpu|cuda"; "" for a switch. */
const char *option_placeholder(const Option *option);
