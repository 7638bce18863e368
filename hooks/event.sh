# shellcheck shell=sh
# Reads a job's event.json by its structure, in one pass, so that no text inside a string (a title,
# a branch name, a commit message) can pass for a field.

# event_facts FILE prints two words, or fails unless FILE is one well-formed JSON object:
#   public, private or unknown   the repository; an internal one is private
#   own, fork or unknown         where the code behind the event comes from
event_facts() { read_event facts "$1"; }

# default_branch FILE prints the name of the repository's default branch, if the event has it.
default_branch() { read_event default_branch "$1"; }

read_event() {
    awk -v wanted="$1" '
    # The input is split at every quote, so records alternate between JSON structure and a string.
    BEGIN { RS = "\""; FS = "\\"; expected = "{"; depth = 0 }

    !in_string { read_structure($0); in_string = 1; cut = 0; next }
    ends_in_escape() { cut = 1; next }
    { read_string(cut || $0 !~ /^[a-z_]+$/ ? "?" : $0); in_string = 0 }

    END {
        if (broken || expected != "end") exit 1
        if (wanted == "facts") print visibility(), origin()
        else print default_branch
    }

    function fail() { broken = 1; exit 1 }

    # After an odd number of backslashes, the quote is part of the string.
    function ends_in_escape(    last) {
        for (last = NF; last > 1 && $last == ""; last--) continue
        return (NF - last) % 2
    }

    function read_string(text) {
        if (expected != "key") return read_value(text)
        key[depth] = text
        expected = ":"
        empty = 0
    }

    function read_structure(text,    tokens, count, i) {
        gsub(/[][{}:,]/, " & ", text)
        gsub(/\r/, " ", text)
        count = split(text, tokens, " ")
        for (i = 1; i <= count; i++) read_token(tokens[i])
    }

    function read_token(token) {
        if (token == "{" || token == "[") {
            if (token != expected) read_value(token)
            closer[++depth] = token == "{" ? "}" : "]"
            key[depth] = "?"
            expected = token == "{" ? "key" : "value"
            empty = 1
        } else if (token == closer[depth] && (expected == "," || empty)) {
            expected = --depth ? "," : "end"
            empty = 0
        } else if (token == expected && (token == ":" || token == ",")) {
            expected = token == "," && closer[depth] == "}" ? "key" : "value"
        } else if (token ~ /^(true|false|null|-?[0-9][-+.0-9eE]*)$/) {
            read_value(token)
        } else fail()
    }

    function read_value(value,    path, i) {
        if (expected != "value") fail()
        expected = ","
        empty = 0
        if (depth > 4 || key[1] !~ /^(repository|pull_request|workflow_run)$/) return
        path = key[1]
        for (i = 2; i <= depth; i++) path = path "." key[i]
        if (path ~ /[?]/) return
        if (path in field) fail()
        field[path] = value
        if (path == "repository.default_branch" && in_string) default_branch = $0
    }

    function visibility(    private, stated) {
        private = field["repository.private"]
        stated = field["repository.visibility"]
        if (private == "false" || stated == "public") return "public"
        return private == "true" || stated ~ /^(private|internal)$/ ? "private" : "unknown"
    }

    function origin(    event) {
        event = ENVIRON["GITHUB_EVENT_NAME"]
        if (event ~ /^pull_request/ || field["pull_request"] == "{")
            return origin_of("pull_request.head.repo")
        # A deployment names the run that made it, but need not say where that run came from.
        if (event == "workflow_run" || ("workflow_run.head_repository" in field))
            return origin_of("workflow_run.head_repository")
        return "own"
    }

    # This compares ids, since the `fork` flag is also set if the repository itself is a fork. A
    # deleted fork is null.
    function origin_of(head,    ours, theirs) {
        if (field[head] == "null") return "fork"
        ours = field["repository.id"]
        theirs = field[head ".id"]
        if (ours !~ /^[0-9]+$/ || theirs !~ /^[0-9]+$/) return "unknown"
        return ours "" == theirs "" ? "own" : "fork"
    }
    ' <"$2"
}
