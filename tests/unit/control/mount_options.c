#include "control/mount_options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>

#include "tests/support/unit.h"

#define REFUSED (~0UL)

static struct mount_command command;

static int parse(const char *flags, const char *options)
{
    const char *argv[] = {"mount.shoal", flags, options, "device", "directory", NULL};

    mount_command_free(&command);
    optind = 0;
    return mount_command_parse(&command, 5, (char **)argv, "");
}

static unsigned long flags_of(const char *options)
{
    return parse("-o", options) ? REFUSED : command.options.flags;
}

static void generic_options_apply_in_order(void)
{
    CHECK_EQUAL(flags_of(",,ro,,nodiratime,nosymfollow,"),
                MS_RDONLY | MS_NODIRATIME | MS_NOSYMFOLLOW);
    CHECK_EQUAL(flags_of("ro,noatime,nodiratime,rw,atime,diratime"), 0);
    CHECK_EQUAL(flags_of("noatime,relatime"), 0);
    CHECK_EQUAL(flags_of("relatime,noatime"), MS_NOATIME);
    CHECK_EQUAL(flags_of("user,exec"), MS_NOSUID | MS_NODEV);
    CHECK_EQUAL(flags_of("users,suid,dev"), MS_NOEXEC);
    CHECK_EQUAL(flags_of("owner,dev"), MS_NOSUID);
    CHECK_EQUAL(flags_of("group"), MS_NOSUID | MS_NODEV);
    CHECK_EQUAL(
        flags_of("ro,nosuid,defaults,auto,noauto,nouser,_netdev,nofail,async,comment=a,silent,"
                 "loud,lazytime,nolazytime,acl,user_xattr,x-a=b,X-mount.mkdir"),
        MS_RDONLY | MS_NOSUID);
}

static void sloppy_skips_only_unknown_options(void)
{
    const char *unknown[] = {"bind", "shared",    "iversion",     "loop",     "r",
                             "=ro",  "user_id=5", "data=journal", "nobarrier"};
    const char *bad[] = {"errors=panic", "discard=1", "mand", "ro=", "user=ann", "syncfs=1"};

    for (size_t i = 0; i < ARRAY_SIZE(unknown); i++) {
        CHECK_EQUAL(flags_of(unknown[i]), REFUSED);
        CHECK(!parse("-so", unknown[i]) && !command.options.flags);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        CHECK(parse("-so", bad[i]));
}

static void quotes_count_only_around_a_value(void)
{
    CHECK_EQUAL(flags_of("log=\"/a,b\",x-note=\"c,d\",commit=\"7\",ro"), MS_RDONLY);
    CHECK(!strcmp(command.options.log, "/a,b") && command.options.commit == 7);
    CHECK_EQUAL(flags_of("log=/a\"b,ro"), MS_RDONLY);
    CHECK(!strcmp(command.options.log, "/a\"b"));
    CHECK_EQUAL(flags_of("log=/a\"b,ro,trace=/a\"c=d"), MS_RDONLY);
    CHECK(!strcmp(command.options.log, "/a\"b") && !strcmp(command.options.trace, "/a\"c=d"));
}

static void a_mount_outlives_trouble_unless_told_otherwise(void)
{
    CHECK(!parse("-o", "") && command.options.rejoin && command.options.grace == 30);
    CHECK(!parse("-o", "rejoin=No,grace=0,wait=600") && !command.options.rejoin);
    CHECK(!command.options.grace && command.options.wait == 600);
    CHECK(parse("-o", "rejoin") && parse("-o", "rejoin=1") && parse("-o", "grace=3601"));
    CHECK(!parse("-o", "") && command.options.stall_timeout == 20);
    CHECK(!parse("-o", "stall_timeout=0") && !command.options.stall_timeout);
    CHECK(parse("-o", "stall_timeout=4") && !parse("-o", "stall_timeout=5"));
}

static void other_filesystems_options_are_understood(void)
{
    CHECK_EQUAL(flags_of("sync, dirsync,noatime,strictatime"),
                MS_SYNCHRONOUS | MS_DIRSYNC | MS_STRICTATIME);
    CHECK_EQUAL(flags_of("sync,async,strictatime,relatime,barrier,data=ordered"), 0);
    CHECK_EQUAL(flags_of("rw,user_id=0,group_id=0,default_permissions,allow_other,blksize=4096"),
                0);
    CHECK_EQUAL(flags_of("commit=9,commit=0,discard,errors=remount-ro,cache=1Gi,initiator='iqn.a',"
                         "context=\"u:r:t:s0:c1,c2\""),
                0);

    const struct mount_options *options = &command.options;
    CHECK(options->commit == 5 && options->discard && options->errors_read_only);
    CHECK(options->cache_bytes == GIB && !strcmp(options->initiator, "iqn.a"));
    CHECK(!strcmp(options->contexts[0], "u:r:t:s0:c1,c2"));
}

static unsigned long flags_after(struct mount_options *options, const char *change)
{
    char *text = xstrdup(change);
    int err = mount_options_change(options, text, false);

    free(text);
    return err ? REFUSED : options->flags;
}

static void a_remount_changes_only_what_it_can(void)
{
    const char *fixed[] = {"cache=64M", "log=/b", "trace=/a", "fence=manual", "syncfs", "dirsync"};

    CHECK_EQUAL(flags_of("nosuid,noatime,cache=32M,log=/a,commit=7"), MS_NOSUID | MS_NOATIME);
    struct mount_options options = command.options;
    CHECK_EQUAL(flags_after(&options, "remount,ro,cache=32768k,log=\"/a\",fence=auto,discard"),
                MS_RDONLY | MS_NOATIME);
    CHECK(options.commit == 7 && options.discard && options.log == command.options.log);
    CHECK_EQUAL(flags_after(&options, "remount,relatime,commit=9"), 0);
    CHECK(options.commit == 9 && options.discard);
    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++) {
        options = command.options;
        CHECK_EQUAL(flags_after(&options, fixed[i]), REFUSED);
    }
}

UNIT_MAIN(TEST(other_filesystems_options_are_understood), TEST(a_remount_changes_only_what_it_can),
          TEST(a_mount_outlives_trouble_unless_told_otherwise),
          TEST(generic_options_apply_in_order), TEST(sloppy_skips_only_unknown_options),
          TEST(quotes_count_only_around_a_value))
