/* One thread for each device, for the whole run. The main thread hands them jobs and watches them.
 *
 * The first failure wins: it cancels every wait, aborts the collectives, and is what team_run() reports.
 * After it the team takes no more jobs. */
#pragma once

#include "train/machine.h"
#include "train/member.h"

/* Runs on every member at once. A job that returns false has set member->error, or was cancelled. */
typedef bool (*Job)(Member *member, void *context);

/* Opens the devices, their pools and their communicators. */
Team *team_open(const Machine *machine, Error *error);

/* `phase` names the job in messages, as in "during evaluation". */
bool team_run(Team *team, const char *phase, Job job, void *context, Error *error);

/* A thread that is stuck in the driver ends the process from inside team_run(). This is called first. */
void team_before_exit(Team *team, void (*rescue)(void *context), void *context);

void team_close(Team *team); /* accepts NULL */

/* For members. The barrier is false if the team has failed. */
bool team_meet(Member *member);
bool team_failed(const Team *team);
