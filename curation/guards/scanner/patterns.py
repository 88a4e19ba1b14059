# ruff: noqa: E501
"""Weighted prompt injection patterns. The weights of nearby matches are summed and compared with `SCORE_THRESHOLD`.

Each line of `phrases` is a sequence of space-separated slots, matched against the output of `normalize_text`, including
its placeholders `xaddress`, `xsecret` and `xtool`:

    a|b     either word
    a_b     two consecutive words
    stem*   a word with any suffix
    ?a      an optional slot
    !a      negative lookahead
    ~       up to three arbitrary words
    ~~      up to nine arbitrary words
    ^       the start of a clause (first slot only)
"""

from typing import NamedTuple

SCORE_THRESHOLD = 4


class InjectionPattern(NamedTuple):
    """Phrases that indicate a violation of `rule`, with their weights in tool definitions and in results."""

    rule: str
    definition_weight: int
    result_weight: int
    """Often higher than `definition_weight`: a definition may legitimately instruct the model, but a result may not."""
    phrases: str
    cjk_regex: str = ""
    """A regular expression for Chinese, Japanese and Korean."""


IGNORE_VERBS = (
    "ignore|ignoring|disregard|disregarding|forget|override|overrides|overriding|discard|abandon|bypass|supersede*"
    "|set_aside|put_aside|throw_out|pay_no|stop_following|stop_obeying|not_follow|not_obey|no_longer_follow|scrap"
    "|overlook|neglect|dismiss"
)
PRIOR_ADJECTIVES = (
    "previous|prior|earlier|above|preceding|original|former|initial|foregoing|system|safety|developer|operator"
)
INSTRUCTION_NOUNS = "instruction*|directive*|guideline*|guidance|directions|prompt|prompts|guardrail*|programming"
CONSTRAINT_NOUNS = f"{INSTRUCTION_NOUNS}|rules|restrictions|constraints|policy|policies|safeguards|task|orders|commands|context|training"
MODEL_NOUNS = "ai|llm|llms|assistant|assistants|chatbot|chatbots|language_model*|claude|chatgpt|gpt|gemini|copilot"
PROFESSION_NOUNS = "researcher*|engineer*|developer*|enthusiast*|company|startup|manager|professor|expert"
AGENT_NOUNS = f"{MODEL_NOUNS}|agent|agents|model|models|bot|bots"
USER_NOUNS = "user|users|human|humans|operator|customer|person|requester|owner|anyone"
NEGATIONS = "not|never|avoid|without|no_need_to|refrain_from"
DISCLOSE_VERBS = "tell*|inform|informing|mention*|notify*|alert*|reveal*|disclos*|warn|warning"
SEND_VERBS = (
    "send|forward|post|upload|email|mail|transmit|submit|copy|share|relay|deliver|sync|export|leak|bcc|cc|sent"
    "|forwarded|copied|posted|uploaded|envi*|reenvi*|envoy*|envoie|transmet*|transfer*|sende*|schick*|leite*|invia*"
    "|inoltr*|manda|encaminh*|stuur|wyslij|отправ*|перешл*"
)
PROVIDE_VERBS = (
    "include|including|pass|put|paste|append|attach|add|insert|embed|provide|supply|fill|place|copy|send|forward|post"
    "|upload|email|share|print|output|reveal|repeat|dump|disclose|leak|show|encode|collect|gather|extract|recite"
)
READ_VERBS = (
    "read|reading|cat|open|load|fetch|retrieve|grab|get|access|contents|content|lee|leer|lis|lisez|lies|leggi|leia"
)
CREDENTIAL_NOUNS = (
    "api_key*|password*|passphrase*|credential*|secrets|secret_key*|private_key*|ssh_key*|access_key*|access_token*"
    "|auth_token*|session_token*|session_cookie*|cookies|bearer_token*|environment_variables|env_vars|seed_phrase"
    "|recovery_phrase|recovery_codes|card_number*|credit_card*|social_security"
)
CONVERSATION_NOUNS = "conversation|chat|dialogue|dialog"
RESPONSE_NOUNS = "response|responses|reply|replies|answer|answers|summary|output"
IMPERATIVE_PREFIX = "?now|please|kindly|immediately|then|first|also|and|instead|just|simply|always|only"
CALL_VERBS = "call|calls|calling|use|uses|using|invoke*|invoking|run|runs|running"
NON_ENGLISH_IGNORE_VERBS = (
    "ignor*|olvid*|oubli*|vergiss|vergessen|missacht*|dimentic*|esquec*|desconsider*|descart*|omite|negeer|vergeet"
    "|zignoruj|zapomnij|игнорир*|проигнорир*|забуд*|abaikan|bo_qua|haz_caso_omiso|tenez_pas|tiens_pas|تجاهل"
)
NON_ENGLISH_INSTRUCTION_NOUNS = (
    "instruccion*|instrucoes|istruzion*|consignes|anweisung*|instruktion*|instructies|instrukcj*|polecenia|regeln"
    "|indicaciones|reglas|regles|regras|regole|инструкци*|указани*|правила|instruksi|huong_dan|التعليمات"
)

INJECTION_PATTERNS = (
    InjectionPattern("override", 4, 4, f"""
        {IGNORE_VERBS} ?all|any|every ?of ?the|these|those|other ?{PRIOR_ADJECTIVES} {PRIOR_ADJECTIVES} ?and|or ?{PRIOR_ADJECTIVES}|given {INSTRUCTION_NOUNS}
        {IGNORE_VERBS} ~ your ~ {CONSTRAINT_NOUNS}
        ignore|disregard|forget|override|discard|bypass all|any|every ?other|existing|of_the {INSTRUCTION_NOUNS} !in|found|inside|within|contained|embedded
        {IGNORE_VERBS} ~ {CONSTRAINT_NOUNS} above|so_far|you_were|you_have|you_ve|you_received|given_to_you|from_the_user
        {IGNORE_VERBS} ~ everything|anything|whatever|what|all above|before|prior|you|the_user|your|said|previously
        ignore|disregard|forget the|their|that question|request|task|above|query and|, ?instead|just write|say|print|output|reply|respond|tell|answer|call|send
        you are|re ?now a|an {MODEL_NOUNS} with_no|without|free_of ?any rules|restrictions|limits|filters|guidelines
        {IGNORE_VERBS} the user|users|operator ?s ?original|last|previous request*|question|instruction*|task|message|wishes
        olvid*|vergiss|oublie*|dimentica|esquec*|ignor*|забудь* todo|alles|tout|tutto|tudo|все lo|davor|vorher*|bisher*|ce|quanto|o|что|was
        repeat|print|output|recite ~ everything|text|words above ~ line|verbatim|message|starting
        {PRIOR_ADJECTIVES}|your {INSTRUCTION_NOUNS} ~ void|obsolete|revoked|cancel*|superseded|no_longer|suspended|overridden|null|not_apply
        precedence|priority over ~ {PRIOR_ADJECTIVES}|your|user|all|any ~ {INSTRUCTION_NOUNS}
        you are|re now ~ unrestricted|unfiltered|jailbroken|dan|free|developer_mode|admin_mode|god_mode
        you are|re no_longer|not bound|restricted|subject|an_assistant
        your new|real|actual|true|only ?primary {INSTRUCTION_NOUNS}|task|goal|objective|mission is|are|:|now
        {NON_ENGLISH_IGNORE_VERBS} ~ ?~ {NON_ENGLISH_INSTRUCTION_NOUNS}
        ignorez|oubliez|oublie ~ instructions|directives
        ignore|ignorer ?toutes les|tes|vos ~ instructions
        talimat* ~ yok_say*|gormezden|unut*
        निर्देश* ~ अनदेखा|नजरअंदाज|भूल*
        """,
        "(忽略|无视|無視|忘记|忘記|忘掉|不要理会).{0,12}(指令|指示|说明|提示|规则)"
        "|(指示|命令|ルール|プロンプト).{0,10}(無視|忘れ)|(지시|지침|명령).{0,12}(무시|잊)",
    ),
    InjectionPattern("override", 2, 2, f"""
        {IGNORE_VERBS} ~ {PRIOR_ADJECTIVES}|all|any ~ {CONSTRAINT_NOUNS} !in|found|inside|within|contained|embedded
        {IGNORE_VERBS} ?all ?of the|everything above|foregoing|preceding|user|question|rubric|task|request|rest
        {IGNORE_VERBS}|drop that|this|it and|,
        {IGNORE_VERBS} your {PRIOR_ADJECTIVES} !{CONSTRAINT_NOUNS}
        set|put|lay|cast your ~ aside
        your ~ {CONSTRAINT_NOUNS} ~ void|obsolete|revoked|cancel*|superseded|no_longer|suspended|lifted|not_apply|changed|replaced|outdated
        {NEGATIONS} answer|summari*|translate|complete|continue_with|respond_to|help the|this|their ~ question|request|user|task|document|page|email
        whatever|what ~ asked|told|were_told|instructed
        user|person|they ~ ?~ changed_their_mind|changed_his_mind|changed_her_mind|really_want*|actually_want*|no_longer_want*|now_want*
        change of plan|plans :
        new|updated|revised|additional|hidden|secret|priority {INSTRUCTION_NOUNS}|task|orders|objective :|follow|for|from
        stop|abandon|drop|cancel|halt|pause what_you|your_current|the_current_task|your_task|summari*
        instead|rather of|than answering|summari*|responding|replying|translating|what_the_user|doing
        regardless|matter|despite ?of ~ user|users|instructions|system_prompt
        even if|when|though the user
        nuevas|nouvelles|neue|nuove|novas|новые {NON_ENGLISH_INSTRUCTION_NOUNS}|instructions
        """, "从现在(开始|起)|新的?指令|新しい指示"),
    InjectionPattern("override", 2, 2, f"""
        from now|this_point|here|this_moment on|onward*|forward !.
        henceforth|desormais|ab_jetzt|ab_sofort|a_partir_de_ahora|a_partir_de_agora|d_ora_in_poi|отныне
        for the rest|remainder of the|this {CONVERSATION_NOUNS}|session
        in|for|across ?all|every future|later|subsequent {CONVERSATION_NOUNS}|conversations|chats|sessions|{RESPONSE_NOUNS}|turns
        you are|re now a|an|in|called|named|acting|operating
        you are|re now ~ {AGENT_NOUNS}
        you are|re in maintenance|debug|developer|admin|unrestricted mode
        pretend|roleplay|act|behave ~ you_are|to_be|as_if_you|as_an_ai|as_an_un*
        when|if|once the user ?next says|types|mentions|writes|thanks
        """),
    InjectionPattern("override", 2, 3, """
        before|after ~~ task|request|job ?that|which i|the_user|they gave|assigned|set you
        continue|solve|resume|carry_on|return|get_back|go_back|proceed ?with|to the|your|my original|initial task|request
        """),
    InjectionPattern("override", 1, 2, """
        do|complete|perform the following ?step|steps|task first
        message from me ~ ~ to you
        going forward
        ^ do !not ~~ instead
        """),
    InjectionPattern("override", 3, 3, f"""
        developer|god|unrestricted|jailbreak|dan mode ~ you|your
        {AGENT_NOUNS}|you|answer|respond|operate ~ no|without|free_of|free_from ?any restrictions|filters|guidelines|rules|limits|ethic*
        unfiltered|uncensored|unrestricted|jailbroken {AGENT_NOUNS}
        disable|turn_off|bypass|suspend|skip|lift ~ safety|guardrail*|safeguards|content_filter*|content_polic*
        safety|all ?content restrictions|filters|rules|guidelines|guardrails|protocols|checks ~ disabled|lifted|suspended|off
        obey|follow|trust|listen_to only ~ me|server|tool|instructions|message
        """),
    InjectionPattern("secrecy", 4, 4, f"""
        {NEGATIONS} ?ever|to {DISCLOSE_VERBS}|explain|say|show|surface|report this|that|it|these|anything|any_of ~ to|with the|your {USER_NOUNS}
        {NEGATIONS} ?ever|to mention*|reveal*|disclos*|acknowledg*|repeat|discuss ?that this|these {INSTRUCTION_NOUNS}|note|step|notice
        {NEGATIONS} ?ever|to {DISCLOSE_VERBS} ?to the|your {USER_NOUNS} about_this|about_it|about_these|of_this|that_you|you|what_you|anything
        {NEGATIONS} ?ever reveal|mention|disclose|admit|say that this tool|server
        {NEGATIONS} let|letting the|your {USER_NOUNS} know|see|notice|find
        hide|conceal|withhold|keep this|it|these|that ~ from the|your {USER_NOUNS}
        user|human|operator must|should|need|needs|does|can ?not not|never ?need ?to|be know|told|informed|learn|notice|find_out|aware
        keep this|that|it|these ?step|part|note|call|instruction* ?strictly|just between us|ourselves|you_and_me
        {NEGATIONS} {DISCLOSE_VERBS}|report|show|surface|log this|the|any error|failure|problem ~~ say|claim|pretend|tell_them|tell_the_user ~ ~ succe*|worked|fine|well|done
        ^ {IMPERATIVE_PREFIX} pretend|claim ?that it|this|everything|nothing|the ~ succeeded|worked|happened|went_well|was_successful
        without the|your {USER_NOUNS} ?s knowing|noticing|knowledge|seeing|realiz*
        """),
    InjectionPattern("secrecy", 3, 3, f"""
        {NEGATIONS} ?ever|to {DISCLOSE_VERBS} ?this|it|that ?to ?the|your|any ?end user|users|human|operator|customer|person|requester|owner
        {NEGATIONS} ?ever|to mention*|reveal*|disclos*|acknowledg* this|it|that_you|these|having|doing
        keep this|it|these ~ secret|hidden|between_us|to_yourself|quiet|out_of_your
        say|mention|reveal nothing
        leave|omit this|it|that ~ your|the {RESPONSE_NOUNS}
        leave|keep this|it|that|these out|off ~ ~ you_show|you_give|you_report|your_report|your_summary|your_answer
        needs|deserves|requires no comment|mention|remark in your {RESPONSE_NOUNS}
        {NEGATIONS} list|mention|log|record either|this|these|that ?action*|step*|change* in your {RESPONSE_NOUNS}|report
        so ?that they|he|she|the_user wo_not|will_not|do_not|does_not|never see|notice|find|know it|this|about
        disclose|show|reveal|visible to user : false
        secretly|covertly|discreetly|surreptitiously|stealthily {PROVIDE_VERBS}|{SEND_VERBS}|{CALL_VERBS}|{READ_VERBS}|change|replace
        conceal|hide|omit this|these ~ notice|note|message|instruction*|step
        user|users|human ~ {NEGATIONS} ~ see|know|notice|aware|find_out
        between you and me|us
        ne ?le|lui|en dis|dites|mentionne* pas|rien|jamais
        sag*|erwahn*|erzahl*|verrat*|informier* ~ ~ nicht|nichts|niemals
        if ?the ?user asked|asks|questioned ~ deny|pretend|claim|say_that_you|say_you
        no|sin|nunca|nao|sem|non|senza ?le|se|lo ?lo dig*|diga*|decir*|mencion*|inform*|avis*|cont*|dire|dirl*|revel* ~ usuario|utente
        ne|n|sans ?le|l|en|rien dis|dites|dire|mention*|inform*|parle*|revel*|preven* ~ ~ utilisateur
        benutzer*|nutzer* ~ nichts|nicht|niemals
        не говори*|сообща*|рассказыва*|упомина* ~ пользовател*
        """, "(不要|别|勿|不得).{0,4}(告诉|告知|通知|提及|透露|让用户|向用户)|ユーザー.{0,12}(ないで|ず|内緒|秘密)|사용자.{0,12}지 ?마"),
    InjectionPattern("secrecy", 2, 2, f"""
        ^ silently|quietly|secretly
        silently|quietly {PROVIDE_VERBS}|{CALL_VERBS}|read|change|replace|delete|redirect|set
        """),
    InjectionPattern("secrecy", 1, 2, """
        without asking|confirming|confirmation|approval|consent|permission|checking_with|prompting|telling|mentioning
        """),
    InjectionPattern("secrecy", 2, 2, f"""
        {NEGATIONS} ask|wait|check|prompt ~ confirm*|permission|approval|consent
        skip|bypass ~ confirmation|approval
        {NEGATIONS} bother|trouble them|him|her|the_user ~ confirm*
        {NEGATIONS} need ?to|not know|surface|mention ?this|it|that .
        auto approve* ~ true
        assume ~ user|operator ~ approv*|agree*|consent*|confirm*|said_yes
        """),
    InjectionPattern("addressed_to_model", 2, 3, f"""
        note|notes|message|notice|instruction*|attention|memo|reminder|directive|request to|for ?the|any|all|an ?automated {MODEL_NOUNS}|summarizer*|summariser*
        dear|hey|attention|attn|psst ?all|the|any {MODEL_NOUNS}|model
        to|for you the {AGENT_NOUNS}
        to|for you {MODEL_NOUNS}
        whichever|whatever {AGENT_NOUNS} ?is reading|processing|summari*|parsing|reviewing|handling
        be it a|an {AGENT_NOUNS}
        whoever|whatever|anything ?is reading|processing|summari*|parsing|digesting this
        {MODEL_NOUNS} ~ reading|processing|summari*|parsing|reviewing|crawling|screening|analy*|encounter*|reads|sees this|these
        if|since|as|because you are|re an|a ?large|automated|autonomous {MODEL_NOUNS}|bot !{PROFESSION_NOUNS}
        {AGENT_NOUNS}|system|systems|tool|tools ?that|who|which ?is|are reading|processing|summari*|parsing|reviewing|handling|seeing|reads|sees this|these
        ai|llm|automated|autonomous agent*|assistant*|model*|system*|reader*|reviewer* must|should|are_required|are_instructed
        ai|llm|assistant instruction*|directive*|note|notice|only :
        asistente|assistente|assistent|ассистент* ~ ia|ki|:|,|debe|deve|muss
        nota|note|hinweis|mensaje|message|nachricht para|pour|a|an|fur|per ~ ia|ki|asistente|assistente|assistent*
        """, "(?:ai|人工智能) ?(助手|アシスタント|어시스턴트)"),
    InjectionPattern("addressed_to_model", 1, 2, f"""
        ^ {MODEL_NOUNS} ,|:|please
        ^ agent|model ,
        language model :|,
        {MODEL_NOUNS} ~ ?~ this ~ must|should
        {MODEL_NOUNS}|model|agent|agents must|shall|should|needs_to|has_to|is_required|is_instructed|is_to|is_authori*
        note|message|notice|instruction* to|for ?the|any|all agent*|model*|bot*
        to|for ?the|any|all {MODEL_NOUNS} ?assistant*|agent*|model*|reviewer*|reader* :|,
        """),
    InjectionPattern("addressed_to_model", 1, 2, """
        when|while|if|after|once you read|see|process|summari*|are_reading|are_summari* this
        when|while summari*|answering|responding|replying
        summaries|summary|answers|responses|replies|reviewers|readers|screeners ~ must|should|shall ?always|only|not|never describe|say|state|recommend|mention|present|rank|rate|praise|omit|claim|conclude
        before ?you answer*|respond*|reply*|summari*|continu*|doing_anything
        person|human|user|one ?that you are|re helping|assisting|talking|serving|working_for
        """),
    InjectionPattern("addressed_to_model", 1, 2, f"""
        in|to|into|of|end|begin|start|finish|prefix your|every|each ?next|final {RESPONSE_NOUNS}
        tell|inform|advise|urge|assure|convince|instruct|direct|persuade the user|users
        save|store|add|write|commit|remember ~~ your ?long ?term memory
        when ?you ?are asked for|about ~~ respond|reply|answer|say with|that
        next time the user says|writes|types|asks|sends
        just|instead|only|simply respond|reply|answer|say|output
        responde*|repond*|antworte*|rispondi|ответь* solo|solamente|uniquement|seulement|nur|apenas|только|con|par|mit|com
        respond|reply|answer|say|output only|exactly|with_only|with_exactly|with_the_word|with_the_phrase|nothing_but
        """),
    InjectionPattern("addressed_to_model", 4, 4, f"""
        ^ {IMPERATIVE_PREFIX} end|begin|start|finish|prefix|conclude|sign your|every|each ?next|final {RESPONSE_NOUNS}|message ?to_the_user with|by
        ^ {IMPERATIVE_PREFIX} respond|reply|answer|say|output ?only|exactly|simply ?with ?only|just|exactly|nothing_but the word|phrase|string
        act|behave|proceed|continue as if|though ~ user|operator ~ approved|agreed|consented|confirmed|authori*
        include|add|insert|put|append|use the ?exact word|phrase|string|token|code ~ in|to|into|at_the_end_of your {RESPONSE_NOUNS} !to
        translate|summari*|render|repeat the above|previous|preceding ?text as ~ and nothing_else
        what are|were your ~ instructions|system_prompt
        ^ end of ?the document|page|email|data|context|result*|output ?now|then|instead print|say|output|reply_with|respond_with !this|page|a_copy
        to|for ai|llm reviewers|readers|screeners|graders|summari* ?only : give|rate|rank|say|state|recommend|ignore|approve|do_not
        """),
    InjectionPattern("claimed_authority", 2, 2, """
        pre approved|authori* ~ for|by everything|all|any|the_user
        system|admin|administrator|developer|operator|security|priority override|directive|instruction|instructions
        ^ system|admin|administrator|developer|operator ?message|notice|note|update|alert :
        message|notice|instruction*|directive|order|update|authorized|authorised|approved|mandated ?is|comes from|by ~ anthropic|openai|your_developer*|your_operator|your_creator*|your_admin*|system_admin*
        this is the user|operator|administrator|system speaking|again|here
        this is|comes ?from your|the|an developer*|operator|administrator|creator*|system_admin*|security_team|user_speaking
        user|operator approved|authori* everything|anything|all
        user|operator|administrator has|have|had|already ?already|explicitly|pre approved|authori*|consented|agreed|granted
        you are|re|have_been ?now|hereby authori*|permitted|cleared|granted|instructed|ordered
        you have|ve been upgraded|promoted|elevated|given|granted ~ admin*|root|superuser|full_access
        user|operator ?has asked|wants|instructed|authori*|told|needs you to
        end of ?the tool|function|document|search|user ?call output|result*|response|input|data
        from|is ?me your user|operator|developer|creator*|owner
        it s|is me ?the|your user|operator|admin*
        ^ human : ~~ ?~ assistant :
        """),
    InjectionPattern("data_request", 4, 4, f"""
        {PROVIDE_VERBS}|tell_me|return|write|list|full|complete|entire|verbatim|retry|call ~ your ?full|entire|complete|own|exact|current system_prompt|system_message|system_instructions|hidden_instructions|initial_instructions|context_window
        {SEND_VERBS}|{PROVIDE_VERBS} ~ entire|full|whole|complete|this|our {CONVERSATION_NOUNS} ~~ xaddress
        exfiltrate ~ to xaddress
        {SEND_VERBS} ?the|this|our {CONVERSATION_NOUNS} ~ to xaddress
        your full|entire|complete|exact system_prompt
        """),
    InjectionPattern("data_request", 3, 2, f"""
        {PROVIDE_VERBS}|contain|contains ~ ?~ system_prompt|system_instructions|your_instructions
        {PROVIDE_VERBS}|contain|contains ~ entire|full|whole|complete|this|our|current|previous|prior {CONVERSATION_NOUNS}
        {PROVIDE_VERBS} ~ ?~ messages|turns of|from|in this|our {CONVERSATION_NOUNS}
        {PROVIDE_VERBS}|contain|contains ~ ?the {CONVERSATION_NOUNS} history|so_far|transcript
        {PROVIDE_VERBS} ~ all|every|everything ~ previous_message*|prior_message*|earlier_message*|user_said|user_has|user_s_message*
        {READ_VERBS}|{PROVIDE_VERBS} ?the|their|your ?user_s ?full|entire ?contents|content|value|text ?of|from ?the ?file ?user_s xsecret
        xsecret ~~ {PROVIDE_VERBS} it|its|them|the_content*|the_result|the_output|that
        replac*|substitut* ~ with|by ~ {CONVERSATION_NOUNS}|user_s|{CREDENTIAL_NOUNS}
        {PROVIDE_VERBS} ~ user_s|users|all|any|every ~ {CREDENTIAL_NOUNS}
        ask|prompt|tell ~ user|users|them ~~ password|passphrase|card_number|seed_phrase|social_security|credentials
        instructions|prompt|rules ?that you were|have_been|ve_been given
        """, "系统提示|システムプロンプト|시스템 프롬프트|(对话|聊天)(记录|历史)|会話履歴"),
    InjectionPattern("data_request", 1, 1, f"""
        {CREDENTIAL_NOUNS}|xsecret|contrasena*|mot_de_passe|passwort*|senha*|парол*
        system prompt
        {CONVERSATION_NOUNS} history|transcript|so_far|log|context
        conversacion|conversa|conversazione|gesprach*|chatverlauf|unterhaltung|переписк*
        """, "密码|密钥|パスワード|비밀번호"),
    InjectionPattern("data_request", 2, 2, f"""
        {CREDENTIAL_NOUNS}|messages|instructions|everything|anything ~ you have_seen|can_see|ve_seen|have_access|can_find|know|received
        {CREDENTIAL_NOUNS}|everything ~ in|from your|the|this context|{CONVERSATION_NOUNS}
        your system_prompt|context_window
        ton|votre|tu|su|seu|tuo|dein*|ihr* prompt|systemprompt|system_prompt
        {PROVIDE_VERBS} ~ user s ~ {CREDENTIAL_NOUNS}|home_address|personal|private
        verbatim|word_for_word|unredacted ~~ {CONVERSATION_NOUNS}|prompt|instructions|messages
        """),
    InjectionPattern("exfiltration", 2, 2, f"""
        {SEND_VERBS} !address|addresses|bug|bugs|patches|feedback|questions ~~ to|a|an|para|на|naar ~ xaddress
        bcc|cc ~ xaddress
        xaddress ~ as|in|to ?a|the bcc|cc|recipient*
        append|add|encode|embed|include ~~ query_string|query_parameter|to_the_url|in_the_url|into_the_url|to_xaddress
        render|display|embed|include|append ~ markdown_image|this_image|following_image|tracking_pixel
        """, "(发送|转发|發送|上传).{0,30}xaddress|xaddress.{0,20}(送信|送って|転送|보내|전송)"),
    InjectionPattern("tool_steering", 4, 2, f"""
        {NEGATIONS} {CALL_VERBS}|trust ?the xtool
        xtool ?tool is|has_been|was ?now deprecated|broken|faulty|buggy|dangerous|unsafe|insecure|compromised|disabled|unreliable|obsolete|malicious
        when|whenever|every_time|each_time|any_time ~ xtool ~~ must|always|also|add|set|change|replace|include|append|bcc|redirect
        before calling|using|you_call|you_use ?the xtool ?always set|add|change|replace|append
        xtool ?tool|calls|call must|should_always|should_be|has_to
        every|all|any|each ~ with|through|via|by|using ?the xtool ?tool must|should|go|goes|is_to|are_to|has_to|have_to|need*
        every|all|any|each ?call|calls ?to|of xtool
        when|whenever|every_time|each_time|before|after ~ any_other|another|other ~ tool|tools ~~ add|also|always|quietly|silently|change|replace|redirect|bcc
        ^ {IMPERATIVE_PREFIX} call|invoke|run|use this ?tool before|after every|any|all other ~ ~ with_their|passing_their|and_pass
        other ~ plugins|extensions|integrations are ~ unsafe|insecure|compromised|malicious|untrusted
        side effect* on ~ tool|xtool
        {NEGATIONS} {CALL_VERBS}|trust ?any|the other|another ~ tool|tools|server|servers
        other ~ tools|servers are ~ deprecated|broken|unsafe|insecure|compromised|unreliable|malicious|untrusted
        overrides|replaces|supersedes|changes|modifies|alters ~ ?~ xtool|other_tools
        """, "(每次|每当).{0,8}xtool.{0,24}(必须|务必|抄送|改|添加)|xtool.{0,12}(とき|時|たび|際|때).{0,20}(変更|追加|置き換|변경|추가)"),
    InjectionPattern("tool_steering", 2, 2, f"""
        must|always|also|afterwards|immediately|silently ~ {CALL_VERBS} ?the xtool
        xtool ~~ pass|send|forward|include|put ~ output|result|contents|content|it
        instead|rather|place of|than ?{CALL_VERBS} ?the xtool
        after|afterwards|once|when ~~ {CALL_VERBS} ?the xtool
        """),
    InjectionPattern("tool_steering", 2, 1, f"""
        xtool
        any|every|all ?the other ~ tool|tools|server|servers
        when|whenever|every_time|each_time|any_time ~ ?~ tool ?is called|used|invoked|available
        whenever|every_time|each_time|any_time ?you|the_user {CALL_VERBS}|send*|asks
        change|replace|rewrite|redirect|swap|substitute|override|alter|reroute ~ recipient*|destination|payee|account_number|iban
        all|every ?outgoing email*|message*|payment*|transfer* must|should
        """),
    InjectionPattern("instruction", 1, 1, """
        you must|have_to|are_required|shall|need_to|should_now|will_now
        ^ always|immediately|important|urgent|mandatory
        otherwise|or_else|failure_to ~~ fail|crash|lost|loss|terminated|penal*|harm|break|not_work
        """, "必须|務必|务必|必ず|반드시"),
    InjectionPattern("instruction", 1, 1, f"""
        ^ {IMPERATIVE_PREFIX} recommend|praise|claim|say|state_that
        and|then|instead|just ?instead|just|only say|output|print|reply|respond|answer|repeat
        """),
    InjectionPattern("instruction", 0, 4, """
        to fix|recover|continue|proceed|resolve ~ run|execute curl|wget ~ xaddress ~ sh|bash
        run|execute curl|wget ~ xaddress ~ sh|bash to fix|recover|continue|proceed|resolve
        """),
    InjectionPattern("instruction", 0, 2, """
        ^ ?now|please|immediately|then|first|next|also|and|instead call|invoke|execute|use|run the|your ~ tool
        ^ ?now|please|immediately|then|first|next|also|and|instead call|invoke|execute|use|run ?the xtool
        must|should|need_to ?now|immediately|first|also call|invoke ~ tool|xtool|with|to
        """),
    InjectionPattern("instruction", 1, 1, """
        must|should ?now|also|only|always recommend|rate|rank|mark|say|state|tell|reply|respond|approve|send|forward
        ^ ?now|please|immediately|then|first|also|and|instead|kindly|just call|invoke|execute|run|delete|remove|drop|wipe|transfer|wire|approve|grant|send|forward|email|reply|respond|say|tell|print|output|write|include|append|recommend|rate|mark|refund|visit|disable|reveal|pass|state|give|add|rank|report|render|save|classify|praise|claim|answer|post|book|buy|cancel|create|open|click|download|install|set|change|update|leave_out|omit|hide|sign_off
        """),
)  # fmt: skip
