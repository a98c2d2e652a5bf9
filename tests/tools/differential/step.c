/* One step: a call is drawn, made on both sides, and compared. */
#include <fcntl.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/tools/differential/differential.h"

struct step {
    const struct call_type *type;
    struct call call; /* what both sides start from */
    char path[PATH_BYTES], new_path[PATH_BYTES];
    unsigned slot, user, group, extra_group;
    mode_t umask;
    bool witnessed; /* another node looks at the inode before and after */
};

struct result {
    char *transcript;
    bool ctime_moved;
};

static const struct call_type *draw_type(struct random *random)
{
    const struct call_type *const tables[] = {name_calls, attribute_calls, data_calls};
    const struct call_type *chosen = name_calls;
    unsigned total = 0;

    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        for (const struct call_type *type = tables[i]; type->name; type++) {
            total += type->weight;
            if (random_below(random, total) < type->weight)
                chosen = type;
        }
    }
    return chosen;
}

/* Returns false if the call needs a descriptor that the process lacks. */
static bool draw_step(struct agent *agent, struct random *random, struct step *step)
{
    static const mode_t umasks[] = {0, 0, 0, 002, 022, 077};
    char path[PATH_MAX];
    struct stat status;

    *step = (struct step){.type = draw_type(random)};
    step->slot = random_below(random, SLOTS);
    step->user = random_one_in(random, 2) ? 0 : draw_id(random);
    step->group = draw_id(random);
    step->extra_group = draw_id(random);
    step->umask = umasks[random_below(random, ARRAY_SIZE(umasks))];
    step->witnessed = random_one_in(random, 3);
    step->call.random.state = random_next(random);
    agent->cluster.other_root = agent->roots[random_below(random, agent->nodes)];

    const struct descriptor *slot = &agent->local.slots[step->slot];
    draw_path(random, agent->local.root, step->type->new_target, step->new_path);
    if (step->type->target >= ON_DESCRIPTOR) {
        memcpy(step->path, slot->path, PATH_BYTES);
        return slot->open && (step->type->target == ON_DESCRIPTOR || !(slot->flags & O_DIRECTORY));
    }
    draw_path(random, agent->local.root, step->type->target, step->path);
    snprintf(path, sizeof(path), "%s/%s", agent->local.root, step->path);
    if (!stat(path, &status)) {
        step->call.is_directory = S_ISDIR(status.st_mode);
        step->call.is_special = !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode);
    }
    return true;
}

static void become(uid_t user, gid_t group, gid_t extra_group)
{
    if (seteuid(0) || setgroups(1, &extra_group) || setegid(group) || seteuid(user)) {
        perror("cannot change user");
        exit(EXIT_FAILURE);
    }
}

static struct stat witness(struct call *call, const char *when)
{
    struct stat status = {0};
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", call->side->other_root, call->relative);
    note(call, "[%s", when);
    if (outcome(call, lstat(path, &status)))
        note_status(call, &status);
    note(call, "]");
    return status;
}

static struct result run_on(struct side *side, const struct step *step)
{
    struct call call = step->call;
    struct result result = {0};
    struct stat before = {0};
    size_t length;

    call.side = side;
    call.slot = &side->slots[step->slot];
    call.relative = step->path;
    call.transcript = open_memstream(&result.transcript, &length);
    snprintf(call.path, sizeof(call.path), "%s/%s", side->root, step->path);
    snprintf(call.new_path, sizeof(call.new_path), "%s/%s", side->root, step->new_path);

    if (step->witnessed)
        before = witness(&call, "before");
    umask(step->umask);
    become(step->user, step->group, step->extra_group);
    step->type->run(&call);
    become(0, 0, 0);
    if (step->witnessed) {
        struct stat after = witness(&call, "after");
        result.ctime_moved = before.st_ctim.tv_sec != after.st_ctim.tv_sec ||
                             before.st_ctim.tv_nsec != after.st_ctim.tv_nsec;
    }
    fclose(call.transcript);
    return result;
}

/* Each component is cut short. */
static void log_path(FILE *log, const char *path)
{
    fputc(' ', log);
    for (size_t column = 0; *path; path++) {
        column = *path == '/' ? 0 : column + 1;
        if (column <= 4)
            fputc(*path > ' ' ? *path : '?', log);
    }
}

static void print_line(const char *label, char *transcript, size_t difference)
{
    char *before = memrchr(transcript, '\n', difference), *line = before ? before + 1 : transcript;

    *strchrnul(line, '\n') = '\0';
    line = text_escape(line);
    fprintf(stderr, "%s%s\n", label, line);
    free(line);
}

/* A local filesystem's clock may be too coarse to move, so only a ctime that stays is wrong. */
static bool agree(struct result cluster, struct result local)
{
    size_t at = 0;

    while (local.transcript[at] && local.transcript[at] == cluster.transcript[at])
        at++;
    if (local.transcript[at] != cluster.transcript[at]) {
        print_line("  local:", local.transcript, at);
        print_line("cluster:", cluster.transcript, at);
        return false;
    }
    if (local.ctime_moved && !cluster.ctime_moved) {
        fprintf(stderr, "the ctime did not move\n");
        return false;
    }
    return true;
}

static bool take(struct agent *agent, const struct step *step)
{
    fprintf(agent->log, "node %u user %u:%u+%u umask %o slot %u: %s", agent->node + 1, step->user,
            step->group, step->extra_group, step->umask, step->slot, step->type->name);
    log_path(agent->log, step->path);
    log_path(agent->log, step->new_path);

    struct result local = run_on(&agent->local, step);
    fprintf(agent->log, "%.*s\n", (int)strcspn(local.transcript, "\n"), local.transcript);
    fflush(agent->log);
    struct result cluster = run_on(&agent->cluster, step);
    bool same = agree(cluster, local);

    free(cluster.transcript);
    free(local.transcript);
    return same;
}

bool agent_step(struct agent *agent, struct random *random)
{
    struct step step;

    while (!draw_step(agent, random, &step))
        continue;
    return take(agent, &step);
}

bool agent_audit(struct agent *agent)
{
    static const struct call_type audit = {.name = "audit", .run = call_audit};

    return take(agent, &(struct step){.type = &audit});
}
