/* No message here repeats a URL or a line of a file: either may hold a secret. */
#include "device/iscsi/address.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

#define SCHEME "iscsi://"
#define URL_FORM "iscsi://host[:port]/target-name/lun"
#define INITIATOR_FILE "/etc/iscsi/initiatorname.iscsi"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    DEFAULT_PORT = 3260,
    HIGHEST_LUN = 16383,
    LONGEST_NAME = 223,
    LARGEST_FILE = 16384,
};

struct iscsi_setting {
    const char *key, *variable;
    char *value; /* of ISCSI_TEXT_SIZE bytes */
};

static bool copy_text(char *field, const char *text)
{
    return snprintf(field, ISCSI_TEXT_SIZE, "%s", text) < ISCSI_TEXT_SIZE;
}

static bool is_name(const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (*c <= ' ' || *c == 0x7f)
            return false;
    return *text && strlen(text) <= LONGEST_NAME;
}

static int parse_portal(char *text, struct iscsi_address *address)
{
    char *host = text, *port = text, *group_tag = strrchr(text, ',');
    uint64_t number;

    /* Discovery prints the portal group's tag behind the port. A login does not need it. */
    if (group_tag && parse_number(group_tag + 1, 0, UINT16_MAX, &number))
        *group_tag = '\0';
    number = DEFAULT_PORT;
    if (*text == '[') {
        host = ++port;
        strsep(&port, "]");
        if (!port || (*port && *port != ':'))
            return fail(-EINVAL, "the iSCSI URL has a malformed IPv6 address");
    }
    strsep(&port, ":");
    if (port && !parse_number(port, 1, UINT16_MAX, &number))
        return fail(-EINVAL, "the iSCSI URL's port must be a number from 1 to 65535");
    if (!is_name(host))
        return fail(-EINVAL, "the iSCSI URL has no valid host: the form is " URL_FORM);
    copy_text(address->host, host);
    address->port = number;
    return 0;
}

static int parse_path(char *text, struct iscsi_address *address)
{
    char *portal = strsep(&text, "/");
    char *target = strsep(&text, "/");
    uint64_t lun;

    TRY(parse_portal(portal, address));
    for (size_t length = text ? strlen(text) : 0; length && text[length - 1] == '/';)
        text[--length] = '\0';
    if (!target || !is_name(text_unescape(target, "%")))
        return fail(-EINVAL, "the iSCSI URL has no valid target name: the form is " URL_FORM);
    if (!text || !parse_number(text, 0, HIGHEST_LUN, &lun))
        return fail(-EINVAL, "the iSCSI URL must end in a LUN from 0 to %d: the form is " URL_FORM,
                    HIGHEST_LUN);
    copy_text(address->target, target);
    address->lun = lun;
    return 0;
}

static int parse_url(const char *url, struct iscsi_address *address)
{
    if (strpbrk(url, "@?"))
        return fail(-EINVAL, "a URL must not hold credentials or arguments, since every user can "
                             "see it: put CHAP secrets in a file named by SHOAL_CREDENTIALS");
    if (strncasecmp(url, SCHEME, strlen(SCHEME)) != 0)
        return fail(-EINVAL, "a device's URL must have the form " URL_FORM);
    char *path = xstrdup(url + strlen(SCHEME));
    int err = parse_path(path, address);
    free(path);
    return err;
}

static char *trim(char *text)
{
    size_t length = strlen(text);

    while (length && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

/* Returns what is wrong with the line, or NULL. `settings` ends with a NULL key. */
static const char *parse_line(char *line, const struct iscsi_setting *settings)
{
    line = trim(line);
    if (!*line || *line == '#' || *line == ';')
        return NULL;
    const char *key = trim(strsep(&line, "="));
    for (; line && settings->key; settings++)
        if (!strcasecmp(key, settings->key))
            return copy_text(settings->value, text_unquote(trim(line)))
                       ? NULL
                       : "the value is longer than 255 bytes";
    return "expected username, password, target_username or target_password, then = and a value";
}

static int parse_credentials(const char *path, char *text, const struct iscsi_setting *settings)
{
    if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        text += strlen(BYTE_ORDER_MARK);
    for (unsigned number = 1; text; number++) {
        const char *fault = parse_line(strsep(&text, "\n"), settings);
        if (fault)
            return fail(-EINVAL, "%s, line %u: %s", path, number, fault);
    }
    if (!*settings->value)
        return fail(-EINVAL, "%s has no username", path);
    return 0;
}

static int read_credentials(const char *path, const struct iscsi_setting *settings)
{
    char text[LARGEST_FILE + 1] = "";
    struct stat status;
    int err;

    FILE *file = fopen(path, "re");
    if (!file)
        return fail(-errno, "cannot read the credentials in %s: %m", path);
    size_t length = fread(text, 1, LARGEST_FILE, file);
    if (ferror(file))
        err = fail(-errno, "cannot read the credentials in %s: %m", path);
    else if (length == LARGEST_FILE || strlen(text) != length)
        err = fail(-EINVAL, "%s must be UTF-8 text of less than 16 KiB", path);
    else
        err = parse_credentials(path, text, settings);
    if (!err && !fstat(fileno(file), &status) && status.st_mode & S_IROTH)
        log_warning("every user may read the secrets in %s: chmod 600 it", path);
    fclose(file);
    explicit_bzero(text, sizeof(text));
    return err;
}

static int read_environment(const struct iscsi_setting *settings)
{
    for (; settings->key; settings++) {
        const char *value = getenv(settings->variable);
        if (value && !copy_text(settings->value, value))
            return fail(-EINVAL, "%s is longer than 255 bytes", settings->variable);
    }
    return 0;
}

static int find_secrets(const char *path, struct iscsi_address *address)
{
    struct chap *own = &address->chap, *target = &address->target_chap;
    const struct iscsi_setting settings[] = {
        {"username", "SHOAL_CHAP_USERNAME", own->username},
        {"password", "SHOAL_CHAP_PASSWORD", own->password},
        {"target_username", "SHOAL_CHAP_TARGET_USERNAME", target->username},
        {"target_password", "SHOAL_CHAP_TARGET_PASSWORD", target->password},
        {0},
    };

    if (!path)
        path = getenv("SHOAL_CREDENTIALS");
    TRY(path && *path ? read_credentials(path, settings) : read_environment(settings));
    if (!*own->username != !*own->password || !*target->username != !*target->password)
        return fail(-EINVAL, "CHAP needs both a username and a password");
    if (*target->username && !*own->username)
        return fail(-EINVAL, "mutual CHAP needs the initiator's username and password too");
    return 0;
}

static void find_host_initiator(char *name)
{
    FILE *file = fopen(INITIATOR_FILE, "re");
    char line[2 * ISCSI_TEXT_SIZE], host[HOST_NAME_MAX + 1] = "";

    while (file && fgets(line, sizeof(line), file))
        parse_line(line, (struct iscsi_setting[]){{"InitiatorName", NULL, name}, {0}});
    if (file)
        fclose(file);
    if (*name)
        return;
    gethostname(host, sizeof(host));
    for (char *c = host; *c; c++)
        *c = isalnum((unsigned char)*c) || *c == '.' ? tolower((unsigned char)*c) : '-';
    snprintf(name, ISCSI_TEXT_SIZE, "iqn.2025-01.invalid.shoal:%s", host);
}

int iscsi_address_parse(const char *url, const struct device_options *options,
                        struct iscsi_address *address)
{
    *address = (struct iscsi_address){0};
    TRY(parse_url(url, address));
    if (options->initiator) {
        char *name = xstrdup(options->initiator);
        copy_text(address->initiator, text_unquote(name));
        free(name);
    } else {
        find_host_initiator(address->initiator);
    }
    if (!is_name(address->initiator))
        return fail(-EINVAL, "the initiator name '%s' must have 1 to %d bytes and no spaces",
                    address->initiator, LONGEST_NAME);
    return find_secrets(options->credentials, address);
}
