//! `serve`, `invoke` and `stream`.

use std::time::Duration;

use anymq_integration::cli::Running;

use super::site::{Site, ends, gone, numbers, stop};

on_every_broker!(
    echo_keeps_every_digit_and_streams_an_array,
    an_agent_is_served_on_its_openjiuwen_topic,
    a_commands_output_is_the_reply_or_its_chunks,
    a_command_gets_the_deadline_and_the_headers_and_can_answer_in_text,
    a_commands_failure_reaches_the_caller,
    cancelling_ends_the_command_and_its_children,
);

async fn echo_keeps_every_digit_and_streams_an_array(site: &Site) {
    let server = Running::ready(&mut site.anymq("serve t --echo")).await;
    let values = [
        "123456789012345678901234567890",
        "0.1000000000000000055511",
        "1e400",
        "null",
        r#"{"b":"订单","a":-0.0}"#,
    ];
    let pretty = format!("[\r\n  {}\n]\n", values.join(",\n  "));
    assert_eq!(site.pipe("invoke t -", &pretty).await.text(), format!("[{}]\n", values.join(",")));
    assert_eq!(site.pipe("stream t -", &pretty).await.text(), values.join("\n") + "\n");
    assert_eq!(site.ok("stream t -7").await, "-7\n");
    assert_eq!(site.ok("stream t []").await, "");
    stop(server).await;
}

async fn an_agent_is_served_on_its_openjiuwen_topic(site: &Site) {
    let server =
        Running::ready(&mut site.anymq("serve --agent echo --agent-version 2 --echo --idempotent")).await;
    assert_eq!(site.ok("stream --agent echo --agent-version 2 [1,2]").await, "1\n2\n");
    assert_eq!(site.ok("invoke openjiuwen.single_agent.echo.2 {}").await, "{}\n");
    stop(server).await;
}

async fn a_commands_output_is_the_reply_or_its_chunks(site: &Site) {
    let script = r#"case $(cat) in
        1) printf '{\n  "n": 12345678901234567890123\n}\n' ;;
        2) printf 'plain text\n\n1.50\n' ;;
        *) seq 0 4999 ;;
    esac"#;
    let server = site.exec("serve t", script).await;
    assert_eq!(site.ok("invoke t 1").await, "{\"n\": 12345678901234567890123}\n");
    assert_eq!(site.ok("invoke t 2").await, "\"plain text\\n\\n1.50\"\n");
    assert_eq!(site.ok("stream t 2").await, "\"plain text\"\n\"\"\n1.50\n");
    assert!(site.ok("stream t 3").await == numbers(0..5000));
    stop(server).await;
}

async fn a_command_gets_the_deadline_and_the_headers_and_can_answer_in_text(site: &Site) {
    let script = r#"printf '%s\n' "$ANYMQ_DEADLINE_MS" "$ANYMQ_REMAINING_MS" "$ANYMQ_HEADERS" ' 42'"#;
    let server = site.exec("serve t --text", script).await;
    let mq = site.connect().await;
    let began_ms = anymq_core::now_ms();
    let call =
        mq.remote("t").invoke::<String>(()).timeout(Duration::from_secs(100)).header("tenant", "$(x)\n");
    let reply = call.await.unwrap();
    let [deadline, remaining, headers, _] = reply.lines().collect::<Vec<_>>()[..] else { panic!("{reply}") };
    assert!(
        (began_ms + 99_000..anymq_core::now_ms() + 101_000).contains(&deadline.parse().unwrap()),
        "{reply}"
    );
    assert!((1..=100_001).contains(&remaining.parse::<u64>().unwrap()), "{reply}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(headers).unwrap()["tenant"], "$(x)\n");
    assert!(site.ok("stream t 1").await.ends_with("\n\" 42\"\n"));
    mq.shutdown().await.unwrap();
    stop(server).await;
}

async fn a_commands_failure_reaches_the_caller(site: &Site) {
    let server =
        site.exec("serve t", r#"[ "$(cat)" = 1 ] || yes; echo 1; echo 'no stock' >&2; exit 3"#).await;
    let failure = "code 110213: the command exited with status 3: no stock";
    assert_eq!(site.pipe("invoke t 1", "").await.ends(1, failure).stdout, b"");
    assert_eq!(site.pipe("stream t 1", "").await.ends(1, failure).stdout, b"1\n");
    site.pipe("invoke t 2", "").await.ends(1, "over the limit");
    stop(server).await;
}

async fn cancelling_ends_the_command_and_its_children(site: &Site) {
    let server =
        site.exec("serve t", "sleep 100 & echo $$; echo $!; while echo 0; do sleep 0.05; done").await;
    for by_signal in [true, false] {
        let mut caller = Running::spawn(&mut site.anymq("stream t {}"));
        let (shell, sleeper) = (caller.line().await.unwrap(), caller.line().await.unwrap());
        if by_signal {
            caller.signal("INT").await;
        } else {
            caller.close_stdout();
        }
        ends(&mut caller, by_signal.into()).await;
        gone(&shell).await;
        gone(&sleeper).await;
    }
    stop(server).await;
}
